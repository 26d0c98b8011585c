// node traffic-client.ts ADDRESS HTTP_PORT ECHO_PORT
//
// Keeps making new connections to a pod's web server, and sending bytes through one lasting connection to its echo
// server. The first failure ends it, with the reason on stderr. Otherwise it ends with its stdin.
//
// For each line on stdin, it waits until both kinds of traffic have gone on for a while, and then prints how many
// connections it has made. It prints nothing unasked, since a full pipe would stop the traffic.
import { once } from "node:events";
import { connect, type Socket } from "node:net";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

const PAUSE_MS = 50;
const GIVE_UP_MS = 60_000;
const ENOUGH_ROUNDS = 10;

const [host, httpPort, echoPort] = process.argv.slice(2);

const next = (socket: Socket, event: string) => once(socket, event, { signal: AbortSignal.timeout(GIVE_UP_MS) });

async function exchange(socket: Socket, request: string, answer: RegExp) {
  socket.write(request);
  const [data] = await next(socket, "data");
  if (!answer.test(data)) throw new Error(`the answer to ${JSON.stringify(request)} was ${data}`);
}

async function fetchPage() {
  const socket = connect({ host, port: Number(httpPort) });
  await exchange(socket, "GET / HTTP/1.0\r\n\r\n", /^HTTP\S+ 200 /);
  if (!socket.closed) await next(socket, "close");
}

function repeat(round: () => Promise<void>) {
  const progress = { rounds: 0 };
  void (async () => {
    for (; ; progress.rounds++) await round().then(() => sleep(PAUSE_MS));
  })();
  return progress;
}

// They run apart, so that a byte that waits to be sent again does not keep new connections from meeting an outage.
const lasting = connect({ host, port: Number(echoPort) });
const echoes = repeat(() => exchange(lasting, "x", /^x$/));
const pages = repeat(fetchPage);

for await (const _ of createInterface(process.stdin)) {
  const [echoGoal, pageGoal] = [echoes, pages].map(({ rounds }) => rounds + ENOUGH_ROUNDS);
  while (echoes.rounds < echoGoal || pages.rounds < pageGoal) await sleep(PAUSE_MS);
  console.log(pages.rounds);
}
process.exit(0);
