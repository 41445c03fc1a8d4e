// Trades the read token for a cookie, then loads the link that was asked for.

const say = (text) => (document.querySelector("[role=alert]").textContent = text);

document.querySelector("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  const headers = { Authorization: `Bearer ${document.querySelector("#token").value}` };
  const response = await fetch("page/sign-in", { method: "POST", headers }).catch(() => null);
  if (response?.ok) location.reload();
  else if ([401, 403].includes(response?.status)) say("That is not the read token.");
  else say("The server does not answer. Try again in a moment.");
});
