import { needsKernel, test } from "../../support/index.ts";
import { expectDelegateOnUplink } from "./uplink-delegate.ts";

test("ipvlan works as the delegate", ({ node, skip }) => {
  needsKernel(node, skip, "ipvlan");
  expectDelegateOnUplink(node, "ipvlan");
});
