// The plugin that runs under the name flannel.
import { type Call, type NetConf, withConf } from "../../cni/call.ts";
import { forwardStatus, runPlugin } from "../../cni/delegate.ts";
import type { Plugin } from "../../cni/serve.ts";
import { asNotAvailable } from "../../cni/steps.ts";
import { VERSION } from "../../version.ts";
import { check } from "../bridge/check.ts";
import { status } from "../bridge/status.ts";
import { add } from "./add.ts";
import { flannelCaller } from "./caller.ts";
import { del, gc } from "./cleanup.ts";
import { BUILT_IN_DELEGATE, delegateType, forwarded, parseFlannelConfig, renderDelegate } from "./config.ts";
import { SavedConfigs } from "./saved-configs.ts";
import { loadSubnetEnv } from "./subnet-env.ts";

/** Against the config that the pod was added with: the node's may have changed since. */
function checkDelegate(call: Call): void {
  const config = parseFlannelConfig(call.conf);
  const saved = new SavedConfigs(config.dataDir);
  const owner = call.attachment;
  const added: NetConf =
    saved.ownConfigs(owner).pop() ??
    saved.upstreamConfig(owner, []) ??
    renderDelegate(call.conf, loadSubnetEnv(config.subnetFile));
  const delegated = withConf(call, forwarded(added, call.conf, ["prevResult"]));
  const type = delegateType(added);
  if (type === BUILT_IN_DELEGATE) check(delegated, flannelCaller(saved, owner));
  else runPlugin(type, "CHECK", delegated);
}

function delegateStatus(call: Call): void {
  const config = parseFlannelConfig(call.conf);
  const env = asNotAvailable(() => loadSubnetEnv(config.subnetFile));
  const delegated = withConf(call, renderDelegate(call.conf, env));
  const type = delegateType(delegated.conf);
  if (type === BUILT_IN_DELEGATE) status(delegated, flannelCaller(new SavedConfigs(config.dataDir), undefined));
  else forwardStatus(type, delegated);
}

export function flannelPlugin(): Plugin {
  const architecture = process.arch === "x64" ? "amd64" : process.arch;
  return {
    about: `CNI Plugin flannel version flannelette ${VERSION} (linux/${architecture})`,
    add,
    del,
    check: checkDelegate,
    gc,
    status: delegateStatus,
  };
}
