// node traffic-client.ts ADDRESS HTTP_PORT ECHO_PORT
//
// Goes round until its stdin ends. Each round makes a new connection to a pod's web server, and sends a byte through
// the one connection that it keeps to the echo server. It prints a line for each round.
import { once } from "node:events";
import { connect, type Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

const PAUSE_MS = 50;
const GIVE_UP_MS = 60_000;

const [host, httpPort, echoPort] = process.argv.slice(2);

async function exchange(socket: Socket, request: string, answer: RegExp) {
  socket.write(request);
  const [data] = await once(socket, "data", { signal: AbortSignal.timeout(GIVE_UP_MS) });
  if (!answer.test(data)) throw new Error(`the answer to ${JSON.stringify(request)} was ${data}`);
}

async function fetchPage() {
  const socket = connect({ host, port: Number(httpPort) });
  await exchange(socket, "GET / HTTP/1.0\r\n\r\n", /^HTTP\S+ 200 /);
  if (!socket.closed) await once(socket, "close", { signal: AbortSignal.timeout(GIVE_UP_MS) });
}

// The first failure ends the process, with its reason on stderr.
const lasting = connect({ host, port: Number(echoPort) });
process.stdin.resume();
while (!process.stdin.readableEnded) {
  await exchange(lasting, "x", /^x$/);
  await fetchPage();
  console.log("round");
  await sleep(PAUSE_MS);
}
lasting.destroy();
