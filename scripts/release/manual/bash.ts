// Completion for bash 4 and later. It needs nothing from the bash-completion package.
import type { CommandOutline, OptionOutline } from "./outline.ts";

function valueCandidates({ value, choices }: OptionOutline): string {
  if (value === "dir") return "offer=(-d)";
  if (value === "file") return "offer=(-f)";
  return `offer=(-W "${choices.join(" ")}")`;
}

/** The arms of a `case` on "command previous-word". */
function armsOf(command: string, options: readonly OptionOutline[], others: readonly string[]): string[] {
  const words = [...others, ...options.flatMap((option) => option.names)];
  const valueArms = options
    .filter((option) => option.value !== "")
    .map(
      (option) => `${option.names.map((name) => `"${command} ${name}"`).join(" | ")}) ${valueCandidates(option)} ;;`,
    );
  return [...valueArms, `"${command} "*) offer=(-W "${words.join(" ")}") ;;`];
}

export function bashCompletion(tool: CommandOutline): string {
  const names = tool.commands.map((command) => command.name);
  const arms = [
    ...armsOf("", tool.options, names),
    ...tool.commands.flatMap(({ name, options }) =>
      name === "help" ? armsOf(name, [], names) : armsOf(name, options, []),
    ),
  ];
  return `# bash completion for ${tool.name}

_${tool.name}() {
  local word=$2 previous=$3 command='' offer
  ((COMP_CWORD > 1)) && command=\${COMP_WORDS[1]}
  # bash splits --option=value into three words.
  [[ $previous == = ]] && previous=\${COMP_WORDS[COMP_CWORD - 2]}
  case "$command $previous" in
${arms.map((arm) => `    ${arm}`).join("\n")}
    *) return ;;
  esac
  [[ \${offer[0]} == -W ]] || compopt -o filenames
  mapfile -t COMPREPLY < <(compgen "\${offer[@]}" -- "$word")
}

complete -F _${tool.name} ${tool.name}
`;
}
