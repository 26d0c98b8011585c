/** The lines of a file that a person may have typed on any system: trimmed, and without a byte-order mark. */
export function typedLines(text: string): string[] {
  const unixText = text.includes("\r") ? text.split("\r\n").join("\n").split("\r").join("\n") : text;
  // To JavaScript the byte-order mark is white space.
  return unixText.split("\n").map((line) => line.trim());
}
