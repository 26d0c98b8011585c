// The tool's commands and options, as the man page and the completions need them.
import type { Command, Help, Option } from "commander";
import { PLUGINS } from "../../../src/config/plugins.ts";

export interface OptionOutline {
  /** Its spellings, the short one first. */
  readonly names: readonly string[];
  readonly description: string;
  /** The placeholder of its value, such as "dir", or "" if it takes none. "dir" and "file" complete to paths. */
  readonly value: string;
  /** The words that its value can be, if there is a list. */
  readonly choices: readonly string[];
  readonly isVariadic: boolean;
  readonly isRepeatable: boolean;
}

export interface CommandOutline {
  readonly name: string;
  readonly description: string;
  readonly options: readonly OptionOutline[];
  readonly commands: readonly CommandOutline[];
}

function choicesOf(option: Option): string[] {
  // It takes lists with commas too, so commander cannot be told its choices.
  if (option.long === "--plugins") return [...PLUGINS.map((plugin) => plugin.name), "all"];
  return option.argChoices ?? [];
}

function outlineOption(option: Option, help: Help): OptionOutline {
  return {
    names: [option.short, option.long].filter((name) => name !== undefined),
    description: help.optionDescription(option),
    value: /[<[](.+?)(\.\.\.)?[>\]]/.exec(option.flags)?.[1] ?? "",
    choices: choicesOf(option),
    isVariadic: option.variadic,
    // An option has a parser of its own in order to collect its values.
    isRepeatable: option.variadic || option.parseArg !== undefined,
  };
}

export function outline(command: Command): CommandOutline {
  const help = command.createHelp();
  return {
    name: command.name(),
    description: command.description(),
    options: help.visibleOptions(command).map((option) => outlineOption(option, help)),
    commands: help.visibleCommands(command).map(outline),
  };
}
