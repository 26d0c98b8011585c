// The man page and the completions, laid out as in /usr/local/share.
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describeTool } from "../../../src/tool/program.ts";
import { commitTime } from "../sources.ts";
import { bashCompletion } from "./bash.ts";
import { manPage } from "./man-page.ts";
import { outline } from "./outline.ts";
import { zshCompletion } from "./zsh.ts";

export const MAN_PAGE = "man/man1/flannelette.1";
export const BASH_COMPLETION = "bash-completion/completions/flannelette";
export const ZSH_COMPLETION = "zsh/site-functions/_flannelette";

export function writeShare(directory: string): void {
  const tool = outline(describeTool());
  const write = (name: string, text: string): void => {
    mkdirSync(dirname(join(directory, name)), { recursive: true });
    writeFileSync(join(directory, name), text);
  };
  write(MAN_PAGE, manPage(tool, commitTime().slice(0, "YYYY-MM-DD".length)));
  write(BASH_COMPLETION, bashCompletion(tool));
  write(ZSH_COMPLETION, zshCompletion(tool));
}
