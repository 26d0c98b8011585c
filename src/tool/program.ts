// The command line.
import { Command } from "commander";
import { writeStderr } from "../sys/process.ts";
import { VERSION } from "../version.ts";
import { doctor } from "./commands/doctor.ts";
import { gc } from "./commands/gc.ts";
import { install } from "./commands/install.ts";
import { leases } from "./commands/leases.ts";
import { probe } from "./commands/probe.ts";
import { repair } from "./commands/repair.ts";
import { uninstall } from "./commands/uninstall.ts";
import { absolutePath } from "./install/atomic-files.ts";
import { requestedNames } from "./install/plugins.ts";
import { staticSubnetEnv } from "./install/static-subnet.ts";
import { DEFAULT_BIN_DIR, DEFAULT_CONF_DIR, type Directories } from "./node/directories.ts";
import { parseCidrs } from "./options.ts";
import { EXIT_FINE, EXIT_PROBLEM, EXIT_USAGE, Report, UsageError } from "./report/report.ts";
import { reasonOf } from "./report/wording.ts";

/** Of every command: each has only some. */
interface Options {
  readonly binDir?: string[];
  readonly confDir: string;
  readonly json?: boolean;
  readonly dryRun?: boolean;
  readonly allNames?: boolean;
  readonly plugins?: string[];
  readonly config?: boolean;
  readonly subnet?: string[];
  readonly network?: string[];
  readonly mtu?: string;
  readonly clusterCidr?: string[];
  readonly target?: string[];
}

type Work = (report: Report, directories: Directories, options: Options) => void;

const DRY_RUN_HELP = "say what would change, and change nothing";

function directoriesOf(options: Options): Directories {
  const given = options.binDir ?? [DEFAULT_BIN_DIR];
  // An unset variable in a script must not come to mean the working directory.
  if (given.includes("") || options.confDir === "") throw new UsageError("--bin-dir and --conf-dir need a path");
  const bins = given.map((path) => absolutePath(path));
  return { bins, bin: bins[0] ?? DEFAULT_BIN_DIR, conf: absolutePath(options.confDir) };
}

/** Returns the exit status. Errors are caught here, since they lose their class on the way through commander. */
function perform(work: Work, options: Options): number {
  const report = new Report();
  try {
    work(report, directoriesOf(options), options);
  } catch (error) {
    report.print(options.json === true, reasonOf(error));
    return error instanceof UsageError ? EXIT_USAGE : EXIT_PROBLEM;
  }
  return report.print(options.json === true, "") && report.isFine ? EXIT_FINE : EXIT_PROBLEM;
}

function addCommand(program: Command, name: string, description: string, work: Work): Command {
  return program
    .command(name)
    .description(description)
    .option(
      "--bin-dir <dir>",
      `the runtime's plugin directory; repeat it for several (default: "${DEFAULT_BIN_DIR}")`,
      (path: string, earlier: string[] | undefined): string[] => [...(earlier ?? []), path],
    )
    .option("--conf-dir <dir>", "the runtime's config directory", DEFAULT_CONF_DIR)
    .option("--json", "print one JSON object")
    .action((options: Options) => {
      process.exit(perform(work, options));
    });
}

function addCommands(program: Command): void {
  addCommand(
    program,
    "install",
    "put the plugin that lies beside this tool in place",
    (report, directories, options) => {
      install(report, directories, {
        isDryRun: options.dryRun === true,
        names: requestedNames(options.plugins ?? [], options.allNames === true),
        writesConfig: options.config !== false,
        subnetEnv: staticSubnetEnv(options.subnet ?? [], options.network ?? [], options.mtu),
      });
    },
  )
    .option("--dry-run", DRY_RUN_HELP)
    .option("--plugins <list...>", "what to replace besides flannel: names with commas, or all")
    .option("--all-names", "also install it as bridge and host-local")
    .option("--no-config", "write nothing into the config directory")
    .option("--subnet <cidr...>", "without flanneld: this node's pod subnet, one for each family")
    .option("--network <cidr...>", "without flanneld: the pod network that holds the subnet")
    .option("--mtu <bytes>", "without flanneld: the pods' MTU (default: 1500)");

  addCommand(
    program,
    "uninstall",
    "restore the plugins that install replaced, and hand host ports back",
    (report, directories, options) => {
      uninstall(report, directories, options.dryRun === true);
    },
  ).option("--dry-run", DRY_RUN_HELP);

  addCommand(program, "doctor", "tell why pods have no network; changes nothing", (report, directories, options) => {
    doctor(report, directories, parseCidrs("--cluster-cidr", options.clusterCidr ?? []));
  }).option("--cluster-cidr <cidr...>", "the cluster's pod network, to compare flannel's with");

  addCommand(program, "probe", "send packets from a throwaway pod to every node", (report, directories, options) => {
    probe(report, directories, options.target ?? []);
  }).option("--target <host:port...>", "also open a TCP connection to this IP address, such as a Service's");

  addCommand(program, "repair", "mend the bridge and our rules; restarts no pod", (report, directories, options) => {
    repair(report, directories, options.dryRun === true);
  }).option("--dry-run", DRY_RUN_HELP);

  addCommand(program, "leases", "list the addresses in use, and whose they are", (report, directories, _options) => {
    leases(report, directories);
  });

  addCommand(program, "gc", "take back the addresses of pods that are proven dead", (report, directories, options) => {
    gc(report, directories, options.dryRun === true);
  }).option("--dry-run", DRY_RUN_HELP);
}

function newProgram(): Command {
  return new Command()
    .name("flannelette")
    .description("Installs the flannelette CNI plugin, and tells why pods have no network.")
    .version(VERSION)
    .addHelpText("after", "\nExit status: 0 fine, 1 a problem found or a failure, 2 wrong usage.");
}

/** Every command and option, for the scripts that write the man page and the shell completions. */
export function describeTool(): Command {
  const program = newProgram();
  addCommands(program);
  return program;
}

/** Does not return. */
export function runTool(args: string[]): void {
  // Commander fails before there are any options to look at.
  const wantsJson = args.includes("--json");
  let complaint = "name a command";
  const program = newProgram()
    .configureOutput({
      outputError: (text: string) => {
        complaint = text.trim().split("\n").join(" ").slice("error: ".length);
      },
      // Only the help that stands in for a missing command comes this way.
      writeErr: (text: string) => {
        if (!wantsJson) writeStderr(text);
      },
    })
    .exitOverride((error: { exitCode: number }) => {
      if (error.exitCode === 0) process.exit(EXIT_FINE);
      new Report().print(wantsJson, `${complaint}; see flannelette --help`);
      process.exit(EXIT_USAGE);
    });
  addCommands(program);
  program.parse(args, { from: "user" });
}
