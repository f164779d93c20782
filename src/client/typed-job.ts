// Types that carry a job's URL from its submission to its result and chunks, so that callers need not narrow them.
import type { BodyOf, OperationUrl, ReplyOf } from "../operations/registry.js";
import type { CHAT_URL, COMPLETION_URL } from "../protocol/request.js";
import type { SdkChatBody, SdkCompletionBody } from "../protocol/request-schema.js";
import type { RESPONSES_URL, SdkResponsesBody } from "../protocol/responses.js";
import type { Job as AnyJob } from "../queue/job/object.js";
import type { JobSubmission as AnySubmission } from "../queue/job/submission.js";

declare const url: unique symbol;

/** A string, whose type remembers the URL. For an id that was stored, name the URL: `get<"/v1/completions">(id)`. */
export type JobId<Url extends OperationUrl = OperationUrl> = string & { readonly [url]?: Url };

export interface Job<Url extends OperationUrl = OperationUrl> extends Omit<AnyJob, "id" | "result"> {
  id: JobId<Url>;
  result: ReplyOf<Url> | null;
}

/** The bodies as the `openai` package types them, which allows more than we serve. */
interface SdkBodies {
  [CHAT_URL]: SdkChatBody;
  [COMPLETION_URL]: SdkCompletionBody;
  [RESPONSES_URL]: SdkResponsesBody;
}

export interface JobSubmission<Url extends OperationUrl = OperationUrl>
  extends Omit<AnySubmission, "url" | "body"> {
  url: Url;
  body: BodyOf<Url> | SdkBodies[Url & keyof SdkBodies];
}
