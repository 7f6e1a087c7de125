import type { Deliver, InboxEntry } from "../../store/records.js";

/** The entry for something that this library has to tell the model. */
export function toNote(id: string, text: string, deliver: Deliver): InboxEntry {
  return { id, deliver, result: { name: "host_note", callId: id, success: true, output: text, note: true } };
}
