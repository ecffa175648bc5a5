// Prints each decision from the oldest kept on, and whether it may be acted on.
// Usage: node reader.js [PREFIX]
import { setTimeout as sleep } from "node:timers/promises";
import { decode, encode } from "@msgpack/msgpack";
import { connect, receiveOrNothing } from "./connect.js";

const socket = connect();
const prefix = process.argv[2];
for (let after = 0, tag = 1; ; tag++) {
  await socket.send(encode({ read: { after, prefix, wait_seconds: 1, tag } }));
  let reply;
  do {
    // The answer to an earlier read, given up on, may still come first.
    const frame = await receiveOrNothing(socket);
    reply = frame && decode(frame);
  } while (reply && reply.tag !== tag);
  if (!reply || ["busy", "unavailable"].includes(reply.error)) {
    await sleep(200);
    continue;
  }
  if (reply.error) throw new Error(`${reply.error}: ${reply.message}`);
  for (const { attempt, outcome, expires } of reply.decisions) {
    // This trusts the local clock. The Python client asks the daemon for the time instead.
    const open = outcome === "accept" && Date.now() / 1000 < expires;
    console.log(JSON.stringify({ attempt, outcome, open }));
  }
  after = reply.next;
}
