// Reading text that a person may have typed on any system.

/** Splits at LF, CRLF or CR, and trims each line. Trimming also removes a byte-order mark. */
export function trimmedLines(text: string): string[] {
  const unixText = text.includes("\r") ? text.split("\r\n").join("\n").split("\r").join("\n") : text;
  return unixText.split("\n").map((line) => line.trim());
}
