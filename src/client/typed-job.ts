// Types that carry a job's URL from its submission to its result and chunks, so that callers need not narrow them.
import type { OperationUrl, ReplyOf } from "../operations/registry.js";
import type { CHAT_URL, COMPLETION_URL } from "../protocol/request.js";
import type { ChatBody, CompletionBody, SdkBody } from "../protocol/request-schema.js";
import type { SdkResponsesBody } from "../protocol/responses.js";
import type { Job as AnyJob } from "../queue/job-record.js";
import type { JobSubmission as AnySubmission } from "../queue/submission.js";

/** What a job is taken to be when its type names no URL. Programs for release 1 read `choices` from any result. */
export type DefaultUrl = typeof CHAT_URL | typeof COMPLETION_URL;

declare const url: unique symbol;

/** A string, whose type remembers the URL. For an id that was stored, name it: `get<"/v1/completions">(id)`. */
export type JobId<Url extends OperationUrl = DefaultUrl> = string & { readonly [url]?: Url };

export interface Job<Url extends OperationUrl = DefaultUrl> extends Omit<AnyJob, "id" | "result"> {
  id: JobId<Url>;
  result: ReplyOf<Url> | null;
}

/** A new job, whose variable can go on to hold a job of the default type. */
export type SubmittedJob<Url extends OperationUrl> = Omit<Job<Url | DefaultUrl>, "id"> & { id: JobId<Url> };

export interface JobSubmission<Url extends OperationUrl = DefaultUrl>
  extends Omit<AnySubmission, "url" | "body"> {
  url: Url;
  body: Url extends DefaultUrl
    ? ChatBody | CompletionBody | SdkBody
    : AnySubmission["body"] | SdkResponsesBody;
}
