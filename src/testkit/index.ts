export { type ConformanceOptions, runConformance } from "./conformance.js";
export type { FakeMessage, FakeRequest } from "./fake-peer.js";
export { type FakeHandlers, type FakeServer, fakeServer } from "./fake-server.js";
export type { FakeTurn } from "./fake-turn.js";
export type { ModelReply, ModelStep } from "./model-reply.js";
export type { ModelRequest } from "./model-request.js";
export { type OfflineCodex, offlineCodex } from "./offline-codex.js";
export { type OfflineHome, offlineHome } from "./offline-home.js";
export { type ModelScript, type ScriptedModel, scriptedModel } from "./scripted-model.js";
