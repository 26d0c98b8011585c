// The traps of scriptc that take types to see.
import ts from "typescript";

function typedRule(message, create) {
  return {
    meta: { type: "problem", schema: [], messages: { trap: message } },
    create(context) {
      const { program, esTreeNodeToTSNodeMap } = context.sourceCode.parserServices;
      const report = (node) => context.report({ node, messageId: "trap" });
      return create({
        context,
        report,
        checker: program.getTypeChecker(),
        toTs: (node) => esTreeNodeToTSNodeMap.get(node),
      });
    },
  };
}

const armsOf = (type) => (type.isUnion() ? type.types : [type]);
const mayBeMissing = (type) => armsOf(type).some((arm) => arm.flags & (ts.TypeFlags.Undefined | ts.TypeFlags.Null));

function isError(type) {
  return type.symbol?.name === "Error" || (type.getBaseTypes?.() ?? []).some(isError);
}

function isWritten(node) {
  return node.parent.type === "AssignmentExpression" && node.parent.left === node;
}

const noByteIndex = typedRule(
  "An index out of range aborts the binary. Use Buffer's read and write methods, which throw.",
  ({ report, checker, toTs }) => ({
    "MemberExpression[computed=true]"(node) {
      const arms = armsOf(checker.getTypeAtLocation(toTs(node.object)));
      if (arms.some((arm) => arm.getProperty("BYTES_PER_ELEMENT"))) report(node);
    },
  }),
);

const noErrorAsUnknown = typedRule(
  "An Error passed as `unknown` is copied and loses its class. Only a catch binding may go there.",
  ({ context, report, checker, toTs }) => {
    const isCatchBinding = (node) =>
      context.sourceCode.getScope(node).references.find((reference) => reference.identifier === node)?.resolved?.defs[0]
        ?.type === "CatchClause";
    return {
      "CallExpression, NewExpression"(call) {
        for (const argument of call.arguments) {
          if (argument.type === "SpreadElement" || isCatchBinding(argument)) continue;
          const wanted = checker.getContextualType(toTs(argument));
          const given = checker.getTypeAtLocation(toTs(argument));
          if (wanted?.flags & ts.TypeFlags.Unknown && armsOf(given).some(isError)) report(argument);
        }
      },
    };
  },
);

const noNarrowedCatchAsUnknown = typedRule(
  "A catch binding that `instanceof` has narrowed to a subclass is no Error once it is passed as `unknown`. Use its own fields, or pass it as `Error`.",
  ({ context, report, checker, toTs }) => ({
    CatchClause(clause) {
      for (const { references } of context.sourceCode.getDeclaredVariables(clause)) {
        for (const { identifier } of references) {
          const wanted = checker.getContextualType(toTs(identifier));
          const arms = armsOf(checker.getTypeAtLocation(toTs(identifier)));
          const isSubclass = arms.some((arm) => isError(arm) && arm.symbol?.name !== "Error");
          if (isSubclass && wanted?.flags & ts.TypeFlags.Unknown) report(identifier);
        }
      }
    },
  }),
);

const noOptionalError = typedRule(
  "An Error that arrives as `Error | undefined` loses its class when thrown. Carry its parts, and make it where it is thrown.",
  ({ report, checker, toTs }) => ({
    "VariableDeclarator[init]"(node) {
      const type = checker.getTypeAtLocation(toTs(node.init));
      if (mayBeMissing(type) && armsOf(type).some(isError)) report(node);
    },
  }),
);

const noStaleNarrowing = typedRule(
  "This may have changed since it was tested, and the binary would not notice. Copy it to a const, and test that.",
  ({ context, report, checker, toTs }) => {
    const isNarrowed = (node, symbol) =>
      !isWritten(node) &&
      mayBeMissing(checker.getTypeOfSymbol(symbol)) &&
      !mayBeMissing(checker.getTypeAtLocation(toTs(node)));
    return {
      "MemberExpression[computed=false]"(node) {
        const symbol = checker.getSymbolAtLocation(toTs(node));
        const declaration = symbol?.valueDeclaration;
        if (!declaration || ts.getCombinedModifierFlags(declaration) & ts.ModifierFlags.Readonly) return;
        if (isNarrowed(node, symbol)) report(node);
      },
      "VariableDeclaration[kind='let']"(declaration) {
        for (const { references, scope } of context.sourceCode.getDeclaredVariables(declaration)) {
          if (!references.some((use) => use.isWrite() && use.from.variableScope !== scope.variableScope)) continue;
          for (const { identifier } of references.filter((use) => use.isReadOnly())) {
            if (isNarrowed(identifier, checker.getSymbolAtLocation(toTs(identifier)))) report(identifier);
          }
        }
      },
    };
  },
);

const LOOP = /^(For|ForOf|While|DoWhile)Statement$/;

/** Methods of lists and of netlink requests, which have finished with their callback when they return. */
const CALLS_AT_ONCE = /^(every|filter|find(Last)?(Index)?|flatMap|forEach|map|nested|some|sort)$/;

function isInLoop(node) {
  if (node === null || node.type.includes("Function")) return false;
  return LOOP.test(node.type) || isInLoop(node.parent);
}

/** Whether a use of a variable lies in a closure that may be called after the declaring scope has moved on. */
function mayRunLater(scope, home) {
  if (scope.variableScope === home.variableScope) return false;
  const { block, upper } = scope.variableScope;
  return !CALLS_AT_ONCE.test(block.parent.callee?.property?.name ?? "") || mayRunLater(upper, home);
}

const noCapturedDestructuring = {
  meta: {
    type: "problem",
    schema: [],
    messages: {
      trap: "All turns of a loop share a destructured variable, so a closure sees the last. Use a plain const.",
    },
  },
  create: (context) => ({
    "VariableDeclarator[id.type=/Pattern$/]"(declarator) {
      if (!isInLoop(declarator)) return;
      for (const { references, scope } of context.sourceCode.getDeclaredVariables(declarator)) {
        for (const use of references.filter(({ from }) => mayRunLater(from, scope))) {
          context.report({ node: use.identifier, messageId: "trap" });
        }
      }
    },
  }),
};

export default {
  rules: {
    "no-byte-index": noByteIndex,
    "no-captured-destructuring": noCapturedDestructuring,
    "no-error-as-unknown": noErrorAsUnknown,
    "no-narrowed-catch-as-unknown": noNarrowedCatchAsUnknown,
    "no-optional-error": noOptionalError,
    "no-stale-narrowing": noStaleNarrowing,
  },
};
