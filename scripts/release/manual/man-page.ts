// flannelette(1), in the man macros.
import { EXIT_FINE, EXIT_PROBLEM, EXIT_USAGE } from "../../../src/tool/report.ts";
import { VERSION } from "../../../src/version.ts";
import type { CommandOutline, OptionOutline } from "./outline.ts";

/** A plain hyphen could not be pasted into a shell, and a line that starts with a dot or a quote is a request. */
function escaped(text: string): string {
  return text.replaceAll("\\", "\\e").replaceAll("-", "\\-").replace(/^[.']/gm, "\\&$&");
}

const bold = (text: string): string => `\\fB${escaped(text)}\\fR`;
const italic = (text: string): string => `\\fI${escaped(text)}\\fR`;
const item = (tag: string, text: string): string[] => [".TP", tag, escaped(text)];
const sentence = (text: string): string => `${text.charAt(0).toUpperCase()}${text.slice(1).replace(/\.$/, "")}.`;

function optionItem({ names, value, isVariadic, description }: OptionOutline): string[] {
  const placeholder = value === "" ? "" : ` ${italic(value.toUpperCase())}${isVariadic ? "..." : ""}`;
  return item(names.map(bold).join(", ") + placeholder, description);
}

const isSame = (a: OptionOutline, b: OptionOutline): boolean => JSON.stringify(a) === JSON.stringify(b);

/** `date` is as in 2026-01-31. */
export function manPage(tool: CommandOutline, date: string): string {
  const commands = tool.commands.filter((command) => command.name !== "help");
  const isCommon = (option: OptionOutline): boolean =>
    commands.every((command) => command.options.some((own) => isSame(own, option)));
  const commandSection = ({ name, description, options }: CommandOutline): string[] => [
    `.SS ${escaped(name)}`,
    escaped(sentence(description)),
    ...options.filter((option) => !isCommon(option)).flatMap(optionItem),
  ];
  return [
    `.TH ${tool.name.toUpperCase()} 1 ${date} "${tool.name} ${VERSION}"`,
    ".SH NAME",
    `${tool.name} \\- ${escaped(tool.description.charAt(0).toLowerCase() + tool.description.slice(1).replace(/\.$/, ""))}`,
    ".SH SYNOPSIS",
    `${bold(tool.name)} ${italic("COMMAND")} [${italic("OPTION")}]...`,
    ".br",
    `${bold(tool.name)} ${tool.options.map((option) => bold(option.names.at(-1) ?? "")).join(" | ")}`,
    ".SH OPTIONS",
    "Every command takes these:",
    ...(commands[0]?.options ?? []).filter(isCommon).flatMap(optionItem),
    ".SH COMMANDS",
    ...commands.flatMap(commandSection),
    ".SH EXIT STATUS",
    ...item(String(EXIT_FINE), "All is fine."),
    ...item(String(EXIT_PROBLEM), "A problem was found, or the command failed."),
    ...item(String(EXIT_USAGE), "Wrong usage."),
    ".SH SEE ALSO",
    `${italic("docs/tool.md")} and ${italic("docs/install.md")} in the source.`,
    "",
  ].join("\n");
}
