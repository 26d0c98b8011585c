// scriptc picks the arm of a union of object types by shape, not by tag, and then reads the wrong fields.

interface Ir {
  readonly records?: readonly { readonly id: string; readonly fields: readonly { readonly name: string }[] }[];
  readonly unions?: readonly { readonly arms: readonly { readonly kind: string; readonly shapeId?: string }[] }[];
}

/** Each such union in scriptc's intermediate representation, by the fields of its arms. */
export function findObjectUnions(irText: string): string[] {
  const { records = [], unions = [] } = JSON.parse(irText) as Ir;
  const describe = (id: string | undefined): string => {
    const fields = records.find((record) => record.id === id)?.fields ?? [];
    return `{ ${fields.map((field) => field.name).join(", ")} }`;
  };
  return unions
    .map((union) => union.arms.filter((arm) => arm.kind === "record"))
    .filter((arms) => arms.length > 1)
    .map((arms) => `  ${arms.map((arm) => describe(arm.shapeId)).join(" | ")}`);
}
