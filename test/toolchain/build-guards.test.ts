import { existsSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { compile } from "../../scripts/build/scriptc.ts";
import { CHECKOUT } from "../../scripts/lib/paths.ts";

function program(source) {
  mkdirSync(join(CHECKOUT, ".cache"), { recursive: true });
  const directory = mkdtempSync(join(CHECKOUT, ".cache/guard-"));
  onTestFinished(() => rmSync(directory, { recursive: true }));
  writeFileSync(join(directory, "main.ts"), source);
  return { entry: join(directory, "main.ts"), output: join(directory, "main"), withoutLibc: true };
}

test("a union of object types fails the build, which names its arms and leaves no binary", async () => {
  const compilation = program(`
    type Call = { verb: "ADD"; netns: string } | { verb: "GC"; keep: string[] };
    const describe = (call: Call): string => (call.verb === "ADD" ? call.netns : call.keep.join());
    console.log(describe({ verb: "ADD", netns: "x" }), describe({ verb: "GC", keep: [] }));`);
  await expect(compile(compilation)).rejects.toThrow(/union of object types[^]*netns, verb/);
  expect(existsSync(compilation.output)).toBe(false);
});

test("an overriding method whose parameter scriptc has boxed fails the build", async () => {
  const compilation = program(`
    abstract class Table { abstract has(name: string): boolean; }
    class Long extends Table { has(name: string): boolean { return name.length > 3; } }
    class Short extends Table {
      has(name: string): boolean { return name.length < 3; }
      count(names: string[]): number { return names.filter((name) => this.has(name)).length; }
    }
    const ask = (table: Table): boolean => table.has("a");
    console.log(ask(new Short()), ask(new Long()), new Short().count(process.argv));`);
  await expect(compile(compilation)).rejects.toThrow(/overriding method[^]*Short\.has/);
  expect(existsSync(compilation.output)).toBe(false);
});

test("code that needs the embedded engine fails the build", async () => {
  await expect(compile(program("console.log(process.pid.toString(16));"))).rejects.toThrow(/error SC\d{4}/);
});

test("a path in the checkout fails the build, since a build elsewhere would differ", async () => {
  const compilation = program(`console.log(${JSON.stringify(join(CHECKOUT, "node_modules/some/file.js"))});`);
  await expect(compile(compilation)).rejects.toThrow(/holds the path .*node_modules/);
  expect(existsSync(compilation.output)).toBe(false);
});
