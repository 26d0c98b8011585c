// A program, run inside a node: `scraper.ts PORT COUNT` sends the bytes on its stdin to that port of the node's loopback,
// on COUNT connections in turn. It prints how often each status line came back.
import { readFileSync } from "node:fs";
import { connect } from "node:net";

const [port, count] = process.argv.slice(2).map(Number);
const request = readFileSync(0);

function statusLine() {
  return new Promise<string>((resolve) => {
    let reply = "";
    const socket = connect(port, "127.0.0.1");
    socket.on("data", (bytes) => (reply += bytes)).on("error", () => {});
    socket.on("close", () => resolve(reply.split("\r\n")[0])).write(request);
  });
}

const tally = {};
for (let i = 0; i < count; i++) {
  const line = await statusLine();
  tally[line] = (tally[line] ?? 0) + 1;
}
console.log(JSON.stringify(tally));
