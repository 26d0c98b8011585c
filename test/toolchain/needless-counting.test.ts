// A retain that is removed wrongly is a use after free, so most of these cases are ones in which it has to stay.
import { expect, test } from "vitest";
import { removeNeedlessCounting } from "../../scripts/build/needless-counting.ts";

const RETAIN = "%t1 = call ptr @sc_retain__Pod(ptr %t0)";
const RELEASE = "call void @sc_release__Pod(ptr %t1)";
const FIELD = ["%t2 = getelementptr inbounds %Pod, ptr %t1, i64 0, i32 1", "%t3 = load ptr, ptr %t2"];
const KEEP_FIELD = "%t4 = call ptr @scr_str_retain_v(ptr %t3)";
const UNKNOWN = "call void @sc_f_anything()";

const functionOf = (lines: string[]) =>
  ["define void @f() {", "entry:", ...lines.map((line) => (line.endsWith(":") ? line : `  ${line}`)), "}"].join("\n");

test("an object that is only read from is not counted, on any way out", () => {
  const rest = [...FIELD, KEEP_FIELD, "call void @sc_f_take(ptr %t4)", "br i1 %t9, label %a, label %b"];
  const before = [RETAIN, ...rest, "a:", RELEASE, "ret void", "b:", RELEASE, "ret void"];
  const after = ["%t1 = getelementptr i8, ptr %t0, i64 0", ...rest, "a:", "ret void", "b:", "ret void"];
  expect(removeNeedlessCounting(functionOf(before))).toBe(functionOf(after));
});

test("a literal is not counted, whatever is done with it", () => {
  const use = "call void @sc_f_take(ptr %t1)";
  const before = ["%t1 = call ptr @scr_str_retain_v(ptr @sc_lit_7)", use, "call void @scr_str_release(ptr %t1)"];
  const after = ["%t1 = getelementptr i8, ptr @sc_lit_7, i64 0", use];
  expect(removeNeedlessCounting(functionOf(before))).toBe(functionOf(after));
});

test.for([
  ["a function runs before the read", [UNKNOWN, ...FIELD, KEEP_FIELD]],
  ["a closure runs before the read", ["call void %t8(ptr %t7)", ...FIELD, KEEP_FIELD]],
  ["another value is released before the read", ["call void @sc_release__Node(ptr %t7)", ...FIELD, KEEP_FIELD]],
  ["a function runs before a field has its own count", [...FIELD, UNKNOWN, KEEP_FIELD]],
  ["a field is lent to a function", [...FIELD, "call void @scr_console_log(ptr %t3)"]],
  ["a field is stored", [...FIELD, "store ptr %t3, ptr %s5"]],
  ["the value is passed on", ["call void @sc_f_take(ptr %t1)"]],
  ["the value is stored", ["store ptr %t1, ptr %s5"]],
  ["the value is stored as a number", ["%t2 = ptrtoint ptr %t1 to i64"]],
  ["the value is returned", ["ret ptr %t1", "other:"]],
  ["a loop comes back to the read", ["br label %loop", "loop:", ...FIELD, KEEP_FIELD, UNKNOWN, "br label %loop"]],
] as const)("the count stays if %s", ([, lines]) => {
  const text = functionOf([RETAIN, ...lines, RELEASE]);
  expect(removeNeedlessCounting(text)).toBe(text);
});
