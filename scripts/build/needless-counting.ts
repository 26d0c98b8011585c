// Removes reference counting that has no effect from scriptc's LLVM text. scriptc retains every value that an expression
// reads, and releases it on every way out of the statement. That is much of a program's size and time.
//
// A retain goes, with all its releases, in two cases:
// - The value is a string literal, which is never freed.
// - The value is only read, and nothing that could free it runs between the retain and the last read.
//
// Whatever this does not recognise counts as freeing, or as taking the value over. The sanitizer's builds go through it too.

const RETAIN_NAME = String.raw`scr_\w+_retain_v|sc_r?retain_\w+`;
const RELEASE_NAME = String.raw`scr_(?:str|arr|bytes|union|map|closure|box)_release|sc_r?release_\w+`;
const RETAIN = new RegExp(String.raw`^ {2}(%t\d+) = call ptr @(?:${RETAIN_NAME})\(ptr ([%@]\w+)\)`);
const RELEASE = new RegExp(String.raw`^ {2}call void @(?:${RELEASE_NAME})\(ptr (%t\d+)\)`);

/** These functions of scriptc's runtime free nothing, keep no argument, and return a number or a value with its own count. */
const READERS = new Set(
  `scr_arr_len scr_arr_has scr_arr_state scr_arr_get_ref scr_arr_get_f64 scr_str_eq scr_str_starts_with
   scr_union_get_f64 scr_box_get_ref scr_box_get_f64 scr_exc_pending`.split(/\s+/),
);

/** Matches an instruction whose result points into its operand, or at something that the operand keeps alive. */
const DERIVES = /^ {2}(%t\d+) = (?:getelementptr |load ptr, )/;
const READS = /^ {2}%t\d+ = (?:icmp|load (?:double|i\d+),) /;
const STORES = /^ {2}store \w+ ([^,]+), ptr /;

function isHarmlessCall(line: string): boolean {
  const callee = /^ {2}(?:%\w+ = )?call [\w ]+ @([\w.]+)\(/.exec(line)?.[1] ?? "";
  return READERS.has(callee) || callee.startsWith("llvm.trunc.") || RETAIN.test(line);
}

class FunctionText {
  readonly #lines: string[];
  /** For each value and label, the numbers of the lines that use it. */
  readonly #uses = new Map<string, number[]>();

  constructor(text: string) {
    this.#lines = text.split("\n");
    for (const [number, line] of this.#lines.entries()) {
      for (const [name] of line.replace(/^ {2}%\w+ = /, "").matchAll(/%[\w.]+/g)) {
        this.#uses.getOrInsert(name, []).push(number);
      }
    }
  }

  #line(number: number): string {
    return this.#lines[number] ?? "";
  }

  #releasesOf(value: string): number[] {
    return (this.#uses.get(value) ?? []).filter((number) => RELEASE.test(this.#line(number)));
  }

  /** Lists the lines that read a value or what it holds. A line that does anything else with them is listed as Infinity. */
  #reads(value: string, except: readonly number[] = []): number[] {
    return (this.#uses.get(value) ?? [])
      .filter((number) => !except.includes(number))
      .flatMap((number) => {
        const line = this.#line(number);
        const derived = DERIVES.exec(line)?.[1];
        if (derived !== undefined) return [number, ...this.#reads(derived)];
        const isWrittenThrough = (STORES.exec(line)?.[1] ?? value) !== value;
        return READS.test(line) || isWrittenThrough || isHarmlessCall(line) ? number : Infinity;
      });
  }

  /** Whether the lines from `first` to `last` free nothing, and are entered only at the top. */
  #freesNothing(first: number, last: number): boolean {
    return this.#lines.slice(first, last + 1).every((line) => {
      const label = /^([\w.]+):/.exec(line)?.[1];
      if (label === undefined) return !/\b(call|invoke)\b/.test(line) || isHarmlessCall(line);
      return (this.#uses.get(`%${label}`) ?? []).every((jump) => jump > first && jump < last);
    });
  }

  #isOnlyBorrowed(value: string, retainedAt: number): boolean {
    const releases = this.#releasesOf(value);
    const reads = this.#reads(value, releases);
    const last = Math.max(retainedAt, ...reads);
    if (releases.length === 0 || last === Infinity || reads.some((number) => number < retainedAt)) return false;
    return this.#freesNothing(retainedAt, last);
  }

  /** Each retain is judged on the text as it came, in which every release still counts as freeing. */
  withoutNeedlessCounting(): string {
    const lines = [...this.#lines];
    for (const [number, line] of this.#lines.entries()) {
      const [, value, source] = RETAIN.exec(line) ?? [];
      if (value === undefined || source === undefined) continue;
      if (!source.startsWith("@sc_lit_") && !this.#isOnlyBorrowed(value, number)) continue;
      lines[number] = `  ${value} = getelementptr i8, ptr ${source}, i64 0`;
      for (const release of this.#releasesOf(value)) lines[release] = "";
    }
    return lines.filter((line) => line !== "").join("\n");
  }
}

export function removeNeedlessCounting(module: string): string {
  return module.replace(/^define .*?^\}$/gms, (text) => new FunctionText(text).withoutNeedlessCounting());
}
