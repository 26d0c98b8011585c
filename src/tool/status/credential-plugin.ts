// Runs the program that a kubeconfig's `exec` names, which is how managed clusters hand out credentials. An error never
// quotes the program's output, which is the credential.
import { resolve } from "node:path";
import type { ApiAccess } from "../../cluster/api-access.ts";
import type { Context } from "../../cluster/kubeconfig.ts";
import { excerpt, quoted } from "../../cni/messages.ts";
import { isGiven, readPem } from "../../http/tls-settings.ts";
import { at, textAt } from "../../json/members.ts";
import { parseObjectIfWhole } from "../../json/parse.ts";
import { type Json, JSON_NULL, jsonBoolean, jsonObject, jsonString } from "../../json/value.ts";
import { compactJson } from "../../json/write.ts";
import { environment, exportVariable, runProgram } from "../../sys/outside-text.ts";
import { findProgram } from "../../sys/process.ts";

/** Enough to log in through a browser that the program opens. */
const TIME_LIMIT_MS = 120000;
const LOG_IN_FIRST = "if it has to ask you something, log in with kubectl first";

/** A command with a slash starts at the kubeconfig's directory, and any other is looked up in PATH. */
function programOf(exec: Json, directory: string): string {
  const command = textAt(exec, "command");
  if (command === "") throw new Error(`the user's "exec" has no command; add one`);
  if (command.includes("/")) return resolve(directory, command);
  const found = findProgram(command, environment("PATH").split(":"));
  if (found !== undefined) return found;
  const hint = textAt(exec, "installHint").trim();
  throw new Error(`the credential plugin ${quoted(command)} is not in PATH; ${hint === "" ? "install it" : hint}`);
}

/** Describes the cluster to a plugin that asks for that. */
function clusterInfo(cluster: Json, { server, credentials }: ApiAccess): Json {
  const { authority, serverName } = credentials.tls;
  const info = jsonObject().add("server", jsonString(server));
  if (serverName !== "") info.add("tls-server-name", jsonString(serverName));
  if (isGiven(authority)) info.add("certificate-authority-data", jsonString(readPem(authority).toString("base64")));
  for (const item of at(cluster, "extensions").items) {
    if (textAt(item, "name") === "client.authentication.k8s.io/exec") info.add("config", at(item, "extension"));
  }
  return info;
}

function exportEnvironment(exec: Json, cluster: Json, access: ApiAccess): void {
  for (const item of at(exec, "env").items) exportVariable(textAt(item, "name"), textAt(item, "value"));
  const spec = jsonObject().add("interactive", jsonBoolean(false));
  if (at(exec, "provideClusterInfo").text === "true") spec.add("cluster", clusterInfo(cluster, access));
  const request = jsonObject().add("kind", jsonString("ExecCredential"));
  request.add("apiVersion", jsonString(textAt(exec, "apiVersion"))).add("spec", spec);
  exportVariable("KUBERNETES_EXEC_INFO", compactJson(request));
}

/** Returns the access with the plugin's credentials. As for kubectl, credentials in the file itself come first. */
export function withPluginCredentials({ cluster, user }: Context, access: ApiAccess): ApiAccess {
  const exec = at(user.json, "exec");
  const { tls, token, tokenFile } = access.credentials;
  if (exec.kind !== "object" || token !== "" || tokenFile !== "" || isGiven(tls.certificate)) return access;
  const program = programOf(exec, user.directory);
  const args: string[] = [];
  for (const item of at(exec, "args").items) args.push(item.text);
  exportEnvironment(exec, cluster.json, access);
  const result = runProgram(program, args, TIME_LIMIT_MS);
  if (result.status !== 0) {
    const cause = result.status < 0 ? result.failure : `status ${result.status}: ${excerpt(result.stderr.trim())}`;
    throw new Error(`the credential plugin ${program} has failed (${cause}); ${LOG_IN_FIRST}`);
  }
  const given = at(parseObjectIfWhole(Buffer.from(result.stdout)) ?? JSON_NULL, "status");
  const certificate = { path: "", text: textAt(given, "clientCertificateData") };
  const key = { path: "", text: textAt(given, "clientKeyData") };
  if (textAt(given, "token") === "" && (certificate.text === "" || key.text === "")) {
    throw new Error(`the credential plugin ${program} has printed no token and no certificate; ${LOG_IN_FIRST}`);
  }
  const ownTls = { authority: tls.authority, certificate, key, serverName: tls.serverName };
  return { server: access.server, credentials: { tls: ownTls, token: textAt(given, "token"), tokenFile: "" } };
}
