// The chart: for each piece of work, our median and the floor as shares of the peer's median.
import { advantage, figure, type Report, type Row } from "./results.ts";

const CHARTED = [
  "pod.add",
  "pod.del",
  "port.add",
  "port.del",
  "nomad.add",
  "nomad.del",
  "limits.add",
  "limits.del",
  "ports.add",
  "stock.add",
  "burst",
];

const COLOURS = { ours: "#0b6bcb", floor: "#0a2f57", peer: "#b4bcc6", text: "#1f2328", note: "#59636e" };
const WIDTH = 880;
const MARGIN = 20;
const BARS_LEFT = 335;
const BARS_WIDTH = 385;
const BAR_HEIGHT = 14;
const ROWS_TOP = 84;
const ROW_HEIGHT = 46;

function text(x: number, y: number, content: string, attributes = `fill="${COLOURS.text}"`): string {
  return `<text x="${x.toFixed(1)}" y="${y}" ${attributes}>${content.replaceAll("&", "&amp;").replaceAll("<", "&lt;")}</text>`;
}

function bar(x: number, y: number, width: number, colour: string): string {
  return `<rect x="${x}" y="${y}" width="${width.toFixed(1)}" height="${BAR_HEIGHT}" fill="${colour}"/>`;
}

function drawRow(row: Row, position: number): string[] {
  const top = ROWS_TOP + position * ROW_HEIGHT;
  const longest = Math.max(row.ours.median, row.peer?.median ?? 0);
  const widthOf = (time: number): number => Math.max(1, (BARS_WIDTH * time) / longest);
  const labelled = (y: number, time: number, colour: string): string[] => [
    bar(BARS_LEFT, y, widthOf(time), colour),
    text(BARS_LEFT + widthOf(time) + 6, y + 11, `${figure(time)} ms`, `fill="${COLOURS.note}" font-size="12"`),
  ];
  const gain = advantage(row);
  const emphasis = `fill="${COLOURS.ours}" font-size="16" font-weight="bold" text-anchor="end"`;
  return [
    text(MARGIN, top + 19, row.work),
    ...labelled(top, row.ours.median, COLOURS.ours),
    ...(row.floor === undefined
      ? []
      : [bar(BARS_LEFT, top, widthOf(Math.min(row.floor, row.ours.median)), COLOURS.floor)]),
    ...(row.peer === undefined ? [] : labelled(top + BAR_HEIGHT + 2, row.peer.median, COLOURS.peer)),
    ...(gain === undefined ? [] : [text(WIDTH - MARGIN, top + 20, `${figure(gain)}×`, emphasis)]),
  ];
}

function legend(): string[] {
  const entries = { flannelette: COLOURS.ours, "of which the floor": COLOURS.floor, peer: COLOURS.peer };
  return Object.entries(entries).flatMap(([name, colour], position) => {
    const x = BARS_LEFT + position * 150;
    return [bar(x, 50, BAR_HEIGHT, colour), text(x + 20, 62, name)];
  });
}

export function chart(report: Report): string {
  const rows = CHARTED.flatMap((id) => report.rows.filter((row) => row.id === id));
  const height = ROWS_TOP + rows.length * ROW_HEIGHT + 42;
  const title = "Median time: shorter is better, and each pair has its own scale";
  const note = `fill="${COLOURS.note}" font-size="11"`;
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${height}" viewBox="0 0 ${WIDTH} ${height}" font-family="Helvetica, Arial, sans-serif" font-size="13" role="img">`,
    `<title>${title}</title>`,
    `<rect width="${WIDTH}" height="${height}" fill="#fff"/>`,
    text(MARGIN, 32, title, `fill="${COLOURS.text}" font-size="16" font-weight="bold"`),
    ...legend(),
    ...rows.flatMap(drawRow),
    text(MARGIN, height - 30, `Peer: ${report.setting["Peer"]}`, note),
    text(MARGIN, height - 14, `${report.setting["Hardware"]}; ${report.setting["Command"]?.replaceAll("`", "")}`, note),
    "</svg>\n",
  ].join("\n");
}
