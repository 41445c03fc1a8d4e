// Trades the read token for a cookie, then loads the link that was asked for.

document.querySelector("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  const headers = { Authorization: `Bearer ${document.querySelector("#token").value}` };
  const response = await fetch("page/sign-in", { method: "POST", headers }).catch(() => null);
  if (response?.ok) location.reload();
  else document.querySelector("[role=alert]").textContent = "That is not the read token.";
});
