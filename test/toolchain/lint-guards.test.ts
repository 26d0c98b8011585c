// Each trap of the compiler that a lint rule can see is refused in product code.
import { ESLint } from "eslint";
import tseslint from "typescript-eslint";
import { expect, test } from "vitest";
import layering from "../../scripts/lint/layering.js";
import { CHECKOUT } from "../../scripts/lib/paths.ts";

// In CI the parser would otherwise assume that files do not change, and judge the file on disk.
const overrideConfig = { languageOptions: { parserOptions: { disallowAutomaticSingleRunInference: true } } };
const eslint = new ESLint({ cwd: CHECKOUT, overrideConfig });

async function complaints(code, filePath = "src/ip/digits.ts") {
  const [result] = await eslint.lintText(code, { filePath });
  return result.messages.map((message) => `${message.ruleId}: ${message.message}`).join("\n");
}

test.for([
  ["export const a = { ...{ b: 1 } };", "Copy field by field"],
  ["export const a = (x: unknown): x is string => x === 1;", "type guard"],
  ["export const a = (x: unknown): string[] => x as string[];", "consistent-type-assertions"],
  ["export const a = (x: string[]): string => x[0]!;", "no-non-null-assertion"],
  ["export const a = (x: Buffer): number => x[0] ?? 0;", "no-byte-index"],
  [
    "export const a: (() => number)[] = []; for (const { n } of [{ n: 1 }, { n: 2 }]) a.push(() => n);",
    "no-captured-destructuring",
  ],
  ["export const a = /x(y)?/;", "regex"],
  ["export const a = await Promise.resolve(1);", "Stay synchronous"],
  ["export function a(x: { e: Error }): void { throw x.e; }", "loses its class"],
  ["export const a = (x: object): boolean => 'key' in x;", "counts as absent"],
  ["export const a = 'a'.localeCompare('b');", "Sort explicitly"],
  ["import * as mac from './mac.ts'; export const a = mac.ZERO_MAC;", "Import each name"],
  ["JSON.parse('1');", "quadratic"],
  ["process.exitCode = 1;", "process.exit()"],
  ["console.log(1);", "SIGPIPE"],
  ["export const a = parseInt('1');", "IR output"],
  ["export const a = process.env['X'];", "text.ts"],
  ["export const a = process.argv;", "text.ts"],
  ["import { readdirSync } from 'node:fs'; readdirSync('.');", "text.ts"],
  ["import { openSync } from 'node:fs'; openSync('x', 0);", "close-on-exec"],
  ["import fs from 'node:fs'; fs.statSync('.');", "text.ts"],
  ["import { spawnSync } from 'node:child_process'; spawnSync('x');", "text.ts"],
  ["export function a(f: (e: unknown) => void): void { f(new RangeError('x')); }", "no-error-as-unknown"],
  ...[
    "if (e instanceof RangeError) f(e);",
    "if (!(e instanceof RangeError)) throw e; f(e);",
    "const isIt = e instanceof RangeError && e.message === ''; if (isIt) f(e);",
    "if (e instanceof RangeError || e instanceof TypeError) f(e);",
    "if (e instanceof RangeError) { const copy: unknown = e; f(copy); }",
  ].map((handler) => [
    `export function a(f: (e: unknown) => void): void { try { f(1); } catch (e) { ${handler} } }`,
    "no-narrowed-catch-as-unknown",
  ]),
  ["export function a(f: () => RangeError | undefined): void { const e = f(); if (e) throw e; }", "no-optional-error"],
  ["export const a = (o: { f?: string }): number => (o.f === undefined ? 0 : o.f.length);", "no-stale-narrowing"],
  [
    "let f: string | undefined; export const clear = (): void => { f = undefined; };" +
      "export function a(): number { if (f === undefined) return 0; clear(); return f.length; }",
    "no-stale-narrowing",
  ],
  ["import { MAX_MTU } from '../plugins/bridge/config.ts'; export const a = MAX_MTU;", "Imports point one way"],
])("%s is refused", async ([code, complaint]) => {
  expect(await complaints(code)).toContain(complaint);
});

test("the safe spellings are allowed", async () => {
  const code = `
    export function a(o: { f?: string }, r: { readonly f?: string }, b: Buffer, report: (e: unknown) => void): number {
      const f = o.f;
      try {
        return (f === undefined ? 0 : f.length) + (r.f === undefined ? 0 : r.f.length) + b.readUInt8(0);
      } catch (error) {
        report(error);
        if (error instanceof Error) report(error);
        if (error instanceof RangeError) report(error.message);
        throw error;
      }
    }`;
  expect(await complaints(code)).toBe("");
});

test("the daemon may not use the helpers that keep an error for good", async () => {
  const code = "import { messageOf } from '../sys/errno.ts'; export const a = messageOf;";
  expect(await complaints(code, "src/daemon/retry.ts")).toContain("kept for good");
});

test("text.ts alone may read outside text", async () => {
  expect(await complaints("export const a = process.env['X'];", "src/sys/outside-text.ts")).toBe("");
});

/** The layering rule alone, which needs no types, and so can judge a file that is not on the disk. */
async function layeringComplaints(code, filePath) {
  const rules = { "layering/downward-imports": "error" };
  const overrideConfig = {
    files: ["**/*.ts"],
    languageOptions: { parser: tseslint.parser },
    plugins: { layering },
    rules,
  };
  const [result] = await new ESLint({ cwd: CHECKOUT, overrideConfigFile: true, overrideConfig }).lintText(code, {
    filePath,
  });
  return result.messages.map((message) => message.message).join("\n");
}

test.for([
  ["src/netlink/route/x.ts", "import '../../ipam/allocate.ts';", "Imports point one way"],
  ["src/netlink/route/x.ts", "export { x } from '../../cni/errors.ts';", "Imports point one way"],
  ["src/sys/x.ts", "export type X = import('./../netlink/codec.ts').Request;", "Imports point one way"],
  ["src/ipam/store/x.ts", "import '../../rules/iptables.ts';", "Imports point one way"],
  ["src/plugins/flannel/x.ts", "import '../bridge/add.ts';", "flannel may not import bridge"],
  ["src/plugins/bridge/x.ts", "import '../registry.ts';", "bridge may not import registry.ts"],
  ["src/tool/install/x.ts", "import '../commands/install.ts';", "install may not import commands"],
  ["src/node/snapshot/x.ts", "import '../parts/bridge.ts';", "snapshot may not import parts"],
  ["src/ipam/store/x.ts", "import '../allocate.ts';", "store may not import allocate.ts"],
  ["src/tool/x.ts", "import '../plugins/registry.ts';", "tool may not import plugins"],
  ["src/sys/unlisted/x.ts", "export const a = 1;", "not a layer"],
  ["src/unlisted/x.ts", "export const a = 1;", "not a layer"],
  ["src/ipam/x.ts", "import '../unlisted/y.ts';", "not a layer"],
  ["src/ipam/x.ts", "import '../../scripts/build.ts';", "not a layer"],
])("in %s, %s breaks the layers", async ([file, code, complaint]) => {
  expect(await layeringComplaints(code, file)).toContain(complaint);
});

test("a nested file may import its own folder and the layers below", async () => {
  const code = "import './records.ts'; import '../index/bitmap.ts'; import '../../sys/file.ts';";
  expect(await layeringComplaints(code, "src/ipam/store/x.ts")).toBe("");
});
