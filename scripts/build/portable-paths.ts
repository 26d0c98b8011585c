// Loaded into scriptc with `node --import`. It puts portable-emitter.ts in the place of scriptc's LLVM emitter.
import { registerHooks } from "node:module";

const EMITTER = "./backend/llvm/emitter.js";
const WRAPPER = new URL("portable-emitter.ts", import.meta.url).href;

registerHooks({
  resolve: (specifier, context, next) => next(specifier === EMITTER ? WRAPPER : specifier, context),
});
