// The part of the node that the firewall plugin makes: accept rules or firewalld's sources, and ingress policies. It is
// compared with our records and not with a config, since Nomad has no file. Each mend looks at the node again.
import { lacksBridgeFiltering } from "../../attachments/admission/bridge-filtering.ts";
import { AdmissionHost } from "../../attachments/admission/host.ts";
import { AdmissionInspector } from "../../attachments/admission/inspect.ts";
import type { RecordedAdmission } from "../../attachments/admission/records.ts";
import { restoreAdmissions } from "../../attachments/admission/restore.ts";
import { findRemains, type Remains, removeRemains } from "../../attachments/admission/stale.ts";
import { Sockets } from "../../attachments/host-ports/sockets.ts";
import { PUBLISHED_CHAIN } from "../../rules/admission/layout.ts";
import { ANY_CONTAINER, Drift, type Drifts, MendStep, removing, restoring } from "../findings/drift.ts";
import { byCommand } from "../findings/remedies.ts";
import type { Snapshot } from "../snapshot/snapshot.ts";
import type { NetworkSpec } from "../spec/node-spec.ts";
import { describeContainer } from "../spec/pods.ts";

function admissionStep(change: (host: AdmissionHost) => void): MendStep {
  return new MendStep(() => {
    using sockets = new Sockets();
    using host = new AdmissionHost(sockets.tables, sockets.routes());
    change(host);
  });
}

function addressOf({ admission }: RecordedAdmission): string {
  return admission.addresses.at(0)?.text ?? "no address";
}

function nameOf(entry: RecordedAdmission): string {
  return `${describeContainer(entry.record.owner.containerId)} (${addressOf(entry)})`;
}

function compareRemains(remains: Remains, drifts: Drifts): void {
  const step = admissionStep((host) => removeRemains(host));
  const addAdmission = (address: string, containerId: string): void => {
    const summary = "the firewall still admits containers that are gone";
    const drift = new Drift("firewall", "stale-admissions", summary, `it admits ${address}`, undefined).asWarning();
    drifts.add(
      drift
        .about(address)
        .of(containerId)
        .mendedBy(removing("admission", `of ${address}`, step)),
    );
  };
  for (const entry of remains.entries) addAdmission(addressOf(entry), entry.record.owner.containerId);
  for (const address of remains.addresses) addAdmission(address.text, ANY_CONTAINER);
  for (const bridge of remains.bridges) {
    const summary = "an ingress policy outlives its containers";
    const drift = new Drift("firewall", "stale-isolation", summary, `rules isolate ${bridge}`, undefined).asWarning();
    drifts.add(
      drift
        .about(bridge)
        .of(ANY_CONTAINER)
        .mendedBy(removing("isolation", `of ${bridge}`, step)),
    );
  }
  for (const { table } of remains.misplacedJumps) {
    const summary = "the accept of published ports could overrule your own rules";
    const place = `IPv${table.family}'s FORWARD`;
    const evidence = `${place} has rules after its jump to ${PUBLISHED_CHAIN}, or no longer drops by default`;
    const drift = new Drift("firewall", "stale-admissions", summary, evidence, undefined).because("order").asWarning();
    drifts.add(drift.about(place).mendedBy(restoring("admission", `order in ${place}`, "changed", step)));
  }
}

function isolationDrift(host: AdmissionHost, entry: RecordedAdmission, loss: string, step: MendStep): Drift {
  const { bridge, policy } = entry.admission;
  const summary = `containers can be reached although their ingress policy is ${policy}`;
  const lacksModule = policy === "isolated" && lacksBridgeFiltering(host.routes, bridge);
  const remedy = lacksModule ? byCommand("modprobe br_netfilter", undefined) : undefined;
  const drift = new Drift("firewall", "isolation-lost", summary, `${nameOf(entry)}: ${loss}`, remedy).because(policy);
  return lacksModule ? drift : drift.mendedBy(restoring("isolation", `of ${nameOf(entry)}`, "missing", step));
}

function admissionDrift(inspector: AdmissionInspector, entry: RecordedAdmission, step: MendStep): Drift | undefined {
  const accepts = inspector.lostAccepts(entry.admission);
  const loss = accepts || inspector.lostPorts(entry.admission);
  if (loss === "") return undefined;
  const summary =
    accepts === ""
      ? "FORWARD's policy of DROP keeps other machines from containers' host ports"
      : "the firewall no longer admits running containers";
  const drift = new Drift("firewall", "admission-lost", summary, `${nameOf(entry)}: ${loss}`, undefined);
  // The container may have no host port.
  if (accepts === "") drift.because("ports").asWarning();
  return drift.mendedBy(restoring("admission", `of ${nameOf(entry)}`, "missing", step));
}

/** Covers the containers of all networks. */
export function compareAdmissions(spec: NetworkSpec, snapshot: Snapshot, drifts: Drifts): void {
  if (!spec.isPrimary) return;
  using host = new AdmissionHost(snapshot.tables, snapshot.socket);
  const inspector = new AdmissionInspector(host);
  compareRemains(findRemains(host, inspector), drifts);
  const step = admissionStep((fresh) => restoreAdmissions(fresh, (_entry) => true));
  const add = (entry: RecordedAdmission, drift: Drift | undefined): void => {
    drifts.add(drift?.about(addressOf(entry)).of(entry.record.owner.containerId));
  };
  const entries = host.wantedAdmissions();
  for (const entry of entries) {
    const loss = inspector.lostIsolation(entry.admission);
    if (loss !== "") add(entry, isolationDrift(host, entry, loss, step));
    if (entry.admission.zone === "") add(entry, admissionDrift(inspector, entry, step));
  }
  // These come last, since a firewalld that cannot be asked ends the comparison.
  for (const entry of entries) if (entry.admission.zone !== "") add(entry, admissionDrift(inspector, entry, step));
}
