// Wraps scriptc's LLVM emitter, to add what its FFI cannot express, and to make the code smaller.
//
// scriptc also names each npm module that it embeds by its real path, and has no option for another name. The names are
// only keys in a table, so this cuts the checkout's place from them. If a new scriptc escapes it, the build's guard says so.
import { realpathSync } from "node:fs";
import { join } from "node:path";
import { emitLlvmModule as emit } from "../../node_modules/@scriptc/compiler/dist/backend/llvm/emitter.js";
import { CHECKOUT } from "../lib/paths.ts";
import { defineAdapters } from "./daemon-ffi.ts";
import { removeNeedlessCounting } from "./needless-counting.ts";

export { LlvmUnsupportedError } from "../../node_modules/@scriptc/compiler/dist/backend/llvm/emitter.js";

const PACKAGES = `${realpathSync(join(CHECKOUT, "node_modules"))}/`;

function shortenPaths(node: object): void {
  for (const [key, value] of Object.entries(node) as [string, unknown][]) {
    if (typeof value === "object" && value !== null) shortenPaths(value);
    else if (typeof value === "string" && value.includes(PACKAGES)) {
      Object.assign(node, { [key]: value.replaceAll(PACKAGES, "/node_modules/") });
    }
  }
}

const ERRNO_READER = `declare ptr @__errno_location()
define internal i32 @read_errno() {
  %place = call ptr @__errno_location()
  %errno = load i32, ptr %place
  ret i32 %errno
}`;

/** Defines a function of src/sys/libc.ffi.json that no C library has. The FFI itself cannot read a variable. */
function defineErrnoReader(module: string): string {
  return module.replace("declare i32 @read_errno()", ERRNO_READER);
}

/**
 * Has LLVM optimise for size, which is also faster for code that runs once on cold caches. scriptc's exceptions do not
 * unwind the stack, so only the sanitizer's reports need the tables for that.
 */
function optimiseForSize(module: string): string {
  if (process.argv.includes("--sanitize")) return module;
  return module.replace(/^attributes #0 = \{/m, "$& nounwind optsize");
}

export const emitLlvmModule: typeof emit = (program, options) => {
  if (program.embedded !== undefined) shortenPaths(program);
  return defineAdapters(defineErrnoReader(optimiseForSize(removeNeedlessCounting(emit(program, options)))));
};
