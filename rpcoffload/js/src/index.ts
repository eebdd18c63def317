export type { Payload } from "./bytes.js";
export { type Client, type HandlerOptions, offload, type PublishOptions, type SubscribeOptions } from "./client.js";
export type { Consumer, ConsumerMessages, JsMsg, PushConsumer } from "./consume.js";
export type { Callback, Subscription } from "./deliver.js";
export { type ErrorCode, OffloadError } from "./errors.js";
export type { JetStream, JetStreamPublishOptions, StoredMsg, Stream } from "./jetstream.js";
export type { Msg, Received, RespondOptions } from "./message.js";
export type { ClientOptions, ReceiveOptions, SendOptions } from "./options.js";
export type { RequestManyOptions, RequestOptions } from "./request.js";
