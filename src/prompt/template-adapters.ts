// What some templates lack is made up for in the variables that they are given. Probing shows which a template needs.
import type { RenderChat } from "../tools/thinking-format.js";
import { isInstruction } from "./chat-messages.js";
import {
  type Call,
  hermesCalls,
  hermesResult,
  hermesTools,
  PYTHON_CALLS_START,
  pythonCalls,
} from "./tool-texts.js";

interface Turn {
  role: string;
  content: string;
  reasoning_content?: string;
  tool_calls?: Call[];
  tool_call_id?: string;
}

export interface Chat {
  messages: Turn[];
  tools?: { function: object }[] | null;
  enable_thinking?: unknown;
  [variable: string]: unknown;
}

export type Adapter = (chat: Chat) => Chat;

/** A chat's prompt. Empty if the template refuses the chat. */
type Probe = (chat: Chat) => string;

const QUESTION = { role: "user", content: "PROBE_QUESTION" };
const ANSWER = { role: "assistant", content: "PROBE_ANSWER" };
const BARE_TOOL = { type: "function", function: { name: "probe_tool" } };
const TOOL_DEFAULTS = { description: "", parameters: { type: "object", properties: {} } };
const tools = [{ ...BARE_TOOL, function: { ...BARE_TOOL.function, ...TOOL_DEFAULTS } }];

/** A question, a turn with this text and so many calls, and their results. */
function roundTrip(content: string, count: number): Chat {
  const ids = ["probeId01", "probeId02"].slice(0, count);
  const call = (id: string, at: number) => ({
    id,
    type: "function",
    function: { name: "probe_tool", arguments: { a: `PROBE_ARGUMENT_${at}` } },
  });
  const results = ids.map((tool_call_id) => ({ role: "tool", tool_call_id, content: "PROBE_RESULT" }));
  return {
    tools,
    messages: [QUESTION, { role: "assistant", content, tool_calls: ids.map(call) }, ...results],
  };
}

function showsAll(probe: Probe, messages: Turn[]): boolean {
  const prompt = probe({ messages });
  return messages.every(({ content }) => prompt.includes(content));
}

const joined = (separator: string, ...texts: (string | undefined)[]) => texts.filter(Boolean).join(separator);

function eachTurnWithCalls(change: (turn: Turn, calls: Call[]) => Turn): Adapter {
  return (chat) => ({
    ...chat,
    messages: chat.messages.map((turn) => (turn.tool_calls ? change(turn, turn.tool_calls) : turn)),
  });
}

/** Gives each call that has a result a turn of its own, just before that result. The first keeps the turn's text. */
function callsApart(turns: Turn[]): Turn[] {
  let caller: Turn;
  let unanswered: Call[] = [];
  return turns.flatMap((turn, at) => {
    if (turn.role !== "tool") {
      caller = turn;
      unanswered = turns[at + 1]?.role === "tool" ? [...(turn.tool_calls ?? [])] : [];
      return unanswered.length > 0 ? [] : [turn];
    }
    if (unanswered.length === 0) return [turn];
    // A result whose id is not known answers the earliest call.
    const index = unanswered.findIndex(({ id }) => id === turn.tool_call_id);
    const call = { ...caller, tool_calls: unanswered.splice(Math.max(0, index), 1) };
    caller = { role: "assistant", content: "" };
    return [call, turn];
  });
}

/** Makes one system message of all of them, at the start. A message that is to be continued stays the last. */
const instructionsFirst: Adapter = (chat) => {
  const continued = chat.add_generation_prompt === false ? chat.messages.at(-1) : undefined;
  const moves = (turn: Turn) => isInstruction(turn) && turn !== continued;
  const instructions = chat.messages.filter(moves);
  if (!instructions[0]) return chat;
  const first = {
    ...instructions[0],
    content: joined("\n\n", ...instructions.map(({ content }) => content)),
  };
  return { ...chat, messages: [first, ...chat.messages.filter((turn) => !moves(turn))] };
};

/** Lists the tools in the system message. It is for a template with no place for them, and is not found by probing. */
export const toolsInSystemMessage: Adapter = (chat) => {
  if (!chat.tools) return chat;
  const own = chat.messages[0]?.role === "system" ? chat.messages[0] : undefined;
  const system = { role: "system", content: joined("\n\n", own?.content, hermesTools(chat.tools)) };
  return { ...chat, messages: [system, ...chat.messages.slice(own ? 1 : 0)] };
};

/** Each gives its adapter if the template needs it. `controls` are the spellings of the model's control tokens. */
const NEEDS: ((probe: Probe, controls: string[]) => Adapter | false)[] = [
  /**
   * SmolLM3 thinks only when asked. A template's own default is overridden only where that leaves every way of asking
   * open, which is where "/think" in the chat outranks the variable. In Qwen3's it does not.
   */
  function thinkingOnRequest(probe) {
    const switches = (content: string) => {
      const messages = [{ role: "system", content }, QUESTION];
      return probe({ messages, enable_thinking: true }) !== probe({ messages, enable_thinking: false });
    };
    return switches("Be brief.") && !switches("/think") && ((chat) => ({ enable_thinking: false, ...chat }));
  },

  /** DeepSeek's, Kimi's and Granite's switch is named `thinking`. */
  function otherSwitch(probe) {
    const switches = (name: string) =>
      probe({ messages: [QUESTION], [name]: true }) !== probe({ messages: [QUESTION], [name]: false });
    return (
      switches("thinking") &&
      !switches("enable_thinking") &&
      ((chat) => ({ thinking: chat.enable_thinking, ...chat }))
    );
  },

  /** gpt-oss's template fails on a tool that has only a name, which OpenAI allows. */
  function completeTools(probe) {
    const fails = !probe({ messages: [QUESTION], tools: [BARE_TOOL] });
    // A tool's own fields keep their order, since templates print it as JSON.
    const complete = (tool: { function: object }) => ({
      ...tool,
      function: { ...tool.function, ...TOOL_DEFAULTS, ...tool.function },
    });
    return fails && ((chat) => ({ ...chat, tools: chat.tools?.map(complete) ?? null }));
  },

  /** SmolLM3's and LFM2's templates list the tools, and leave it to the caller to write calls into a turn's text. */
  function callsInText(probe, controls) {
    const prompt = probe(roundTrip("", 1));
    if (!prompt.includes("probe_tool") || prompt.includes("PROBE_ARGUMENT")) return false;
    const write = prompt.includes("<tool_call>")
      ? hermesCalls
      : controls.includes(PYTHON_CALLS_START) && pythonCalls;
    return (
      write &&
      eachTurnWithCalls(({ tool_calls: _, ...turn }, calls) => ({
        ...turn,
        content: joined("\n", turn.content, write(calls)),
      }))
    );
  },

  /** SmolLM3's template shows a result as the user's own words, and the model then often makes the same call again. */
  function markedResults(probe) {
    const chat = roundTrip("", 1);
    const asUsers = chat.messages.map((turn) => (turn.role === "tool" ? { ...turn, role: "user" } : turn));
    const prompt = probe(chat);
    const mark = (turn: Turn) =>
      turn.role === "tool" && typeof turn.content === "string"
        ? { ...turn, content: hermesResult(turn.content) }
        : turn;
    return (
      prompt.includes("<tool_call>") &&
      prompt === probe({ ...chat, messages: asUsers }) &&
      ((given) => ({ ...given, messages: given.messages.map(mark) }))
    );
  },

  /** SmolLM3's and gpt-oss's templates drop all system messages but the first, and Qwen3.5's refuses them. */
  function oneSystemMessage(probe) {
    const system = (content: string) => ({ role: "system", content });
    const [first, later] = [system("PROBE_FIRST"), system("PROBE_LATER")];
    const takesSeveral =
      showsAll(probe, [first, later, QUESTION]) &&
      showsAll(probe, [first, QUESTION, ANSWER, later, QUESTION]);
    return !takesSeveral && instructionsFirst;
  },

  /** Gemma 4's template puts a turn's text after the results of its calls, and so ends the turn that should go on. */
  function textAsThinking(probe) {
    return (
      /PROBE_RESULT.*PROBE_CONTENT/s.test(probe(roundTrip("PROBE_CONTENT", 1))) &&
      eachTurnWithCalls((turn) => ({
        ...turn,
        content: "",
        reasoning_content: joined("\n\n", turn.reasoning_content, turn.content),
      }))
    );
  },

  /** gpt-oss's template drops all of a turn's calls but the first. */
  function oneCallInEachTurn(probe) {
    const prompt = probe(roundTrip("", 2));
    const dropsCalls = prompt.includes("PROBE_ARGUMENT_0") && !prompt.includes("PROBE_ARGUMENT_1");
    return dropsCalls && ((chat) => ({ ...chat, messages: callsApart(chat.messages) }));
  },
];

function probeWith(render: RenderChat): Probe {
  return (chat) => {
    try {
      return render({ ...chat, add_generation_prompt: true });
    } catch {
      return "";
    }
  };
}

/** For a template that `takesOnlyParts`. It goes last, since the adapters work on strings. */
export const contentAsParts = (chat: Chat) => ({
  ...chat,
  messages: chat.messages.map((turn) =>
    typeof turn.content === "string" ? { ...turn, content: [{ type: "text", text: turn.content }] } : turn,
  ),
});

/** SmolVLM's template reads each message as a list of parts, and would leave out a string in silence. */
export function takesOnlyParts(render: RenderChat): boolean {
  const showsText = (probe: Probe) => showsAll(probe, [QUESTION]);
  return (
    !showsText(probeWith(render)) && showsText(probeWith((chat) => render(contentAsParts(chat as Chat))))
  );
}

/** Whether the template has a role of its own for the developer. Others print any role's name, or drop the message. */
export function knowsDeveloper(source: string, render: RenderChat): boolean {
  const messages = [{ role: "developer", content: "PROBE_DEVELOPER" }, QUESTION];
  return /["']developer["']/.test(source) && showsAll(probeWith(render), messages);
}

/** One adapter that does all that the template needs. */
export function adapterFor(render: RenderChat, controls: string[]): Adapter {
  const probe = probeWith(render);
  const adapters = NEEDS.map((need) => need(probe, controls)).filter((adapter) => adapter !== false);
  return (chat) => adapters.reduce((adapted, adapt) => adapt(adapted), chat);
}
