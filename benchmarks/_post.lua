-- For wrk with one thread: post events FIRST to FIRST + COUNT - 1, each once, as _events.py makes
-- them. Exit with 0 once all are acknowledged, and with 1 at the first refusal.
local pieces, number, left, unanswered = {}, 0, 0, 0

function init(args)
  local template = io.open(args[1]):read("*a"):gsub("%%", "%%%%")
  -- wrk asks for one request to inspect, which it does not send.
  number, left, unanswered = args[2] - 1, tonumber(args[3]), tonumber(args[3])
  for table = 0, args[4] - 1 do
    pieces[table] = template:gsub('_TABLE"', ('_%03d"'):format(table)):gsub("NUMBER", "%%s")
  end
  wrk.method, wrk.headers["Content-Type"] = "POST", "application/json"
end

function delay()
  left = left - 1
  return left < 0 and 1e9 or 0
end

function request()
  local digits = ("%012d"):format(number)
  local body = pieces[number % (#pieces + 1)]:format(digits, digits, digits)
  number = number + 1
  return wrk.format(nil, nil, nil, body)
end

function response(status, _, body)
  unanswered = unanswered - 1
  if status >= 300 then
    io.stderr:write("answered ", status, ": ", body)
    os.exit(1)
  elseif unanswered == 0 then
    os.exit(0)
  end
end

function done()
  io.stderr:write(unanswered, " events had no answer in time")
  os.exit(1)
end
