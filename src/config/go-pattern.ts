// Regular expressions that were written for Go. JavaScript reads the same syntax, apart from the spellings that are
// translated here.

const IGNORE_CASE = "(?i)";

/** Pairs of Go's spelling and JavaScript's. */
const TRANSLATIONS =
  "[:digit:] 0-9 [:xdigit:] 0-9A-Fa-f [:alpha:] A-Za-z [:alnum:] 0-9A-Za-z [:lower:] a-z [:upper:] A-Z " +
  "[:word:] 0-9A-Za-z_ (?P< (?< \\A ^ \\z $";

/** Tells whether the pattern matches anywhere in the text. Returns undefined if it is no pattern. */
export function matchesGoPattern(pattern: string, text: string): boolean | undefined {
  const ignoresCase = pattern.startsWith(IGNORE_CASE);
  let source = ignoresCase ? pattern.slice(IGNORE_CASE.length) : pattern;
  const words = TRANSLATIONS.split(" ");
  for (let i = 0; i < words.length; i += 2) source = source.split(words[i] ?? "").join(words[i + 1] ?? "");
  try {
    // eslint-disable-next-line no-restricted-syntax -- The operator gives the pattern, and no group is read.
    return new RegExp(source, ignoresCase ? "i" : "").test(text);
  } catch {
    return undefined;
  }
}
