// Runs beside the API server, whose address the benchmark's own process cannot reach. Each line on stdin is one request, and
// all of them have to succeed.
import { readFileSync } from "node:fs";
import { Agent, request } from "node:https";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import type { ApiRequest } from "./cluster.ts";

const AT_ONCE = 8;

const [url = "", authority = "", token = ""] = process.argv.slice(2);
const agent = new Agent({ keepAlive: true, ca: readFileSync(authority) });

function send({ method, path, body }: ApiRequest): Promise<void> {
  const type = method === "PATCH" ? "application/strategic-merge-patch+json" : "application/json";
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": type };
  return new Promise((resolve, reject) => {
    request(url + path, { agent, method, headers }, (response) => {
      const status = response.statusCode ?? 0;
      text(response).then((answer) => {
        if (status < 300) resolve();
        else reject(new Error(`${method} ${path}: ${status} ${answer}`));
      }, reject);
    })
      .on("error", reject)
      .end(body && JSON.stringify(body));
  });
}

const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();

async function work(): Promise<void> {
  for (let line = await lines.next(); !line.done; line = await lines.next()) {
    await send(JSON.parse(line.value) as ApiRequest);
  }
}

await Promise.all(Array.from({ length: AT_ONCE }, work));
agent.destroy();
