// The man page under mandoc, and the completions in real shells on a terminal.
import { mkdirSync, mkdtempDisposableSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { BASH_COMPLETION, MAN_PAGE, writeShare, ZSH_COMPLETION } from "../../scripts/release/manual/share.ts";
import { toolHome, toolPath, toolsSearchPath } from "../../scripts/tools/paths.ts";
import { CHECKOUT } from "../support/index.ts";
import { succeed } from "./support.ts";

const scratch = mkdtempDisposableSync(join(tmpdir(), "flannelette-manual-"));
const share = (name: string) => join(scratch.path, "share", name);

const helpOf = (...command: string[]) => succeed([join(CHECKOUT, "dist/flannelette"), ...command, "--help"]).stdout;

/** What the binary itself says that it takes. */
const COMMANDS = helpOf()
  .match(/(?<=^ {2})[a-z]+(?= \[options\])/gm)!
  .map((name) => ({ name, options: helpOf(name).match(/(?<=^ {2}(-\w, )?)--[a-z-]+/gm)! }));

beforeAll(() => {
  writeShare(share(""));
  mkdirSync(join(scratch.path, "place of plugins"));
  writeFileSync(join(scratch.path, "plain-file"), "");
});
afterAll(() => scratch.remove());

test("mandoc has no complaint of the man page, which has every command and option", () => {
  const mandoc = (...args: string[]) => succeed([toolPath("mandoc"), ...args, share(MAN_PAGE)]).stdout;
  expect(mandoc("-Tlint", "-Wwarning")).toBe("");
  // Bold and italic are struck over, after a backspace.
  const page = mandoc("-Tascii").replace(/.[\b]/g, "");
  const common = page.slice(page.indexOf("OPTIONS"), page.indexOf("COMMANDS"));
  const sections = page.split(/^ {3}(?=[a-z]+$)/m);
  expect(COMMANDS.length).toBeGreaterThan(5);
  for (const { name, options } of COMMANDS) {
    const section = sections.find((text) => text.startsWith(`${name}\n`));
    expect(section).toBeDefined();
    for (const option of options) expect(common + section).toContain(option);
  }
});

/** A zsh that was fetched, and not installed, has to be told where its modules and functions are. */
const ZSH_SETUP = [
  `module_path=(${toolHome("zsh")}/usr/lib/*/zsh/*(N/) $module_path)`,
  `fpath=(${dirname(share(ZSH_COMPLETION))} ${toolHome("zsh")}/usr/share/zsh/functions/**/*(N/) $fpath)`,
  "autoload compinit; compinit -u -D",
];

describe.for([
  { shell: "bash", start: "bash --rcfile .bashrc -i", setup: [`. ${share(BASH_COMPLETION)}`] },
  { shell: "zsh", start: "zsh -d -i", setup: ZSH_SETUP },
])("$shell", ({ shell, start, setup }) => {
  /** Types each line, then Tab and Enter. Returns the arguments that the tool would get, each in brackets. */
  function complete(lines: string[]) {
    const standIn = `flannelette() { printf '\\nran '; printf '[%s]' "$@"; echo; }`;
    writeFileSync(join(scratch.path, `.${shell}rc`), [...setup, standIn, ""].join("\n"));
    const input = `${lines.map((line) => `flannelette ${line}\t\n`).join("")}exit\n`;
    const env = { PATH: toolsSearchPath(), HOME: scratch.path, TERM: "dumb" };
    const screen = succeed(["script", "-qec", start, "/dev/null"], { cwd: scratch.path, env, input }).stdout;
    return screen.match(/(?<=^ran )\[.*\]/gm)!.map((words) => words.replace("/]", "]"));
  }

  test("completes every command, and its options", () => {
    const pairs = COMMANDS.flatMap(({ name, options }) => options.map((option) => [name, option]));
    const commands = COMMANDS.map(({ name }) => [name]);
    const expected = [...commands, ...pairs];
    const completed = complete(expected.map((words) => words.join(" ").slice(0, -1)));
    expect(completed.map((words) => words.replace("=]", "]"))).toEqual(
      expected.map((words) => `[${words.join("][")}]`),
    );
  });

  test("completes values by their kind, and offers no option of another command", () => {
    const cases = {
      "doctor --bin-dir pla": "[doctor][--bin-dir][place of plugins]",
      "doctor --json --conf-dir=pla": "[doctor][--json][--conf-dir=place of plugins]",
      "install --plugins portm": "[install][--plugins][portmap]",
      "install --mtu pla": "[install][--mtu][pla]",
      "leases --dry": "[leases][--dry]",
      "help doc": "[help][doctor]",
      "--vers": "[--version]",
    };
    expect(complete(Object.keys(cases))).toEqual(Object.values(cases));
  });
});
