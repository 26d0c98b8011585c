// The two ends of the first packet. Without an argument it answers datagrams. With an address it sends one there each
// millisecond. It prints a line when it listens, and another at the first answer.
import { createSocket } from "node:dgram";

const PORT = 7000;

const target = process.argv[2];
const socket = createSocket("udp4").bind(PORT, () => console.log("listening"));
if (target === undefined) {
  socket.on("message", (message, { address }) => socket.send(message, PORT, address));
} else {
  const timer = setInterval(() => socket.send("?", PORT, target), 1);
  socket.once("message", () => {
    clearInterval(timer);
    console.log("answered");
  });
}
