// With --dynamic, scriptc moves code that it cannot compile into the embedded engine, and gives no warning. Starting
// that engine costs 20 ms and megabytes of memory.

interface Expression {
  readonly type?: { readonly kind?: string };
  readonly loc?: { readonly file?: string };
}

/** The source files that, in scriptc's intermediate representation, have a value that lives in the engine. */
export function findEngineUsers(irText: string): string[] {
  const files = new Set<string>();
  JSON.parse(irText, (_key, value: Expression | null) => {
    if (value?.type?.kind === "jsval" && value.loc?.file !== undefined) files.add(value.loc.file);
    return value;
  });
  return [...files];
}
