import { execFile } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, onTestFinished, test } from "vitest";
import { CHECKOUT } from "../../scripts/lib/paths.ts";
import { BINARY } from "../support/node.ts";

test("the benchmark runs both sides, and reports them as a table, as JSON and as a chart", async () => {
  const out = mkdtempSync(join(tmpdir(), "bench-"));
  onTestFinished(() => rmSync(out, { recursive: true }));
  const args = [
    "bench/main.ts",
    "--quick",
    "--only",
    "pod,nomad,stock,burst,doctor",
    "--no-newer-peer",
    "--binary",
    BINARY,
    "--out",
    out,
  ];
  const { stdout, stderr } = await promisify(execFile)(process.execPath, args, { cwd: CHECKOUT });
  const { setting, rows } = JSON.parse(readFileSync(join(out, "results.json"), "utf8"));

  expect(stderr).toContain("doctor (5/5)");
  expect(setting).toMatchObject({
    Ours: expect.stringContaining("flannelette"),
    Peer: expect.stringContaining("bridge"),
  });
  const number = expect.any(Number);
  const times = { samples: number, median: number, p99: number };
  const costs = { ...times, cpuMs: number, peakBytes: number };
  expect(rows).toMatchObject([
    { id: "pod.add", ours: costs, peer: costs, floor: number },
    { id: "pod.del", ours: costs, peer: costs, floor: number },
    { id: "nomad.add", ours: costs, peer: costs, floor: number },
    { id: "nomad.del", ours: costs, peer: costs, floor: number },
    { id: "stock.add", ours: costs, peer: costs, floor: number },
    { id: "stock.del", ours: costs, peer: costs, floor: number },
    { id: "floor.start", ours: costs },
    { id: "floor.stock.add", ours: times },
    { id: "floor.del", ours: times },
    { id: "floor.del.return", ours: times },
    { id: "burst", ours: costs, peer: costs },
    { id: "doctor.iptables", ours: costs },
    { id: "doctor.nftables", ours: costs },
    { id: "doctor.nodes", ours: costs },
  ]);
  for (const { work } of rows) expect(stdout).toContain(`| ${work} `);
  expect(stdout).toMatch(/^\| Nomad's chain with a port: ADD .* 12×, (met|missed) \| +[\d.]+ ms \|/m);
  expect(stdout).toMatch(/^\| The plugin's file .* 4 MB, met /m);
  expect(readFileSync(join(out, "chart.svg"), "utf8")).toMatch(/^<svg [^]*Whole pod: ADD[^]*<\/svg>\n$/);
});
