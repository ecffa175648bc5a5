// Publishes scores, and resends until they are acknowledged.
// Usage: node expert.js EXPERT ATTEMPT SCORE...
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { decode, encode } from "@msgpack/msgpack";
import { connect, receiveOrNothing } from "./connect.js";

const [expert, attempt, ...scores] = process.argv.slice(2);
const message = encode({
  expert,
  attempt,
  score: scores.map(Number),
  end: scores.map((_, row) => row === scores.length - 1),
  time: Date.now() / 1000,
  sender: randomUUID(),
  seq: 1,
});

const socket = connect();
for (let tries = 0; tries < 5; tries++) {
  await socket.send(message);
  for (let frame; (frame = await receiveOrNothing(socket)); ) {
    const reply = decode(frame);
    if (reply.ack) process.exit();
    if (["busy", "unavailable"].includes(reply.error)) {
      await sleep(200);
      break;
    }
    console.error(`${reply.error}: ${reply.message}`);
    process.exitCode = 1;
  }
}
console.error("the daemon did not take the scores");
process.exit(1);
