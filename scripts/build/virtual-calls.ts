// scriptc boxes a method's parameter once any direct caller passes it an element of a list. It does not do the same for the
// other implementations of that method, so a call through the base class passes the wrong kind of value, and crashes.

interface Typed {
  readonly type: unknown;
}

interface Ir {
  readonly classes?: readonly { readonly name: string; readonly base?: string }[];
  readonly functions?: readonly { readonly name: string; readonly params: readonly Typed[] }[];
}

interface VirtualCall {
  readonly kind?: string;
  readonly className: string;
  readonly method: string;
  readonly args: readonly Typed[];
}

/** The first value is the receiver, whose type differs by design. */
const signatureOf = (values: readonly Typed[]): string => JSON.stringify(values.slice(1).map((value) => value.type));

/** The methods, in scriptc's intermediate representation, that a virtual call would pass other types than they take. */
export function findMismatchedMethods(irText: string): string[] {
  const calls: VirtualCall[] = [];
  const { classes = [], functions = [] } = JSON.parse(irText, (_key, value: VirtualCall | null) => {
    if (value?.kind === "virtualCall") calls.push(value);
    return value;
  }) as Ir;
  const bases = new Map(classes.map(({ name, base }) => [name, base]));
  const signatures = new Map(functions.map(({ name, params }) => [name, signatureOf(params)]));
  const descendsFrom = (name: string | undefined, ancestor: string): boolean =>
    name !== undefined && (name === ancestor || descendsFrom(bases.get(name), ancestor));

  const mismatched = new Set<string>();
  for (const { className, method, args } of calls) {
    for (const { name } of classes.filter((candidate) => descendsFrom(candidate.name, className))) {
      const signature = signatures.get(`%${name}.${method}`);
      if (signature !== undefined && signature !== signatureOf(args))
        mismatched.add(`  ${name.split(".").at(-1)}.${method}`);
    }
  }
  return [...mismatched];
}
