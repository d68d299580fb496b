// The page's entry point: the conversation, its settings and the API key.

import { KeyNeeded, fetchModel, hasKey, setKey } from "./api.js";
import { byId, counted, element } from "./dom.js";
import { CHAT_EXAMPLES, COMPLETION_EXAMPLES } from "./examples.js";
import { Run, randomSalt, randomSeed } from "./run.js";
import { Turn } from "./turn.js";

const COMPLETION_TOKENS = 128; // a model without a chat template seldom ends by itself

const promptBox = byId("prompt");
let model = null;
let turns = [];
let salt = randomSalt(); // new for each chat, so that lookup cannot replay an earlier chat's answer as its guesses
let running = null; // aborts the reply in progress

function messagesFor(question) {
  const system = byId("system").value.trim();
  const messages = system ? [{ role: "system", content: system }] : [];
  for (const turn of turns.filter((one) => !one.error && one.run.content !== "")) {
    messages.push({ role: "user", content: turn.question }, { role: "assistant", content: turn.run.content });
  }
  return [...messages, { role: "user", content: question }];
}

// The page picks the seed, because a race needs it and a stopped reply never receives the server's.
function requestFor(question) {
  const number = (id) => (byId(id).value === "" ? undefined : byId(id).valueAsNumber);
  return {
    model: model.name,
    ...(model.chat ? { messages: messagesFor(question) } : { prompt: question }),
    temperature: number("temperature"),
    max_tokens: number("max-tokens") ?? (model.chat ? undefined : COMPLETION_TOKENS),
    seed: number("seed") ?? randomSeed(),
    speculation: byId("speculation").checked,
    cache_salt: model.chat ? salt : randomSalt(),
  };
}

function showControls() {
  const stopHadFocus = document.activeElement === byId("stop");
  byId("welcome").hidden = !model || turns.length > 0;
  byId("send").disabled = !model;
  byId("send").hidden = running !== null;
  byId("stop").hidden = running === null;
  for (const turn of turns) turn.allowRace(running === null);
  if (stopHadFocus && !running) promptBox.focus();
}

function showSettings(open) {
  byId("show-settings").ariaExpanded = String(open);
  document.body.classList.toggle("settings-open", open);
}

function readyToAsk() {
  if (!model || running) return false;
  const valid = byId("settings").checkValidity();
  showSettings(!valid);
  return byId("settings").reportValidity();
}

function retry(turn) {
  if (!readyToAsk()) return;
  turns = turns.filter((other) => other !== turn);
  turn.root.remove();
  if (turn.run.tokens.length > 0) salt = randomSalt();
  ask(turn.question);
  promptBox.focus();
}

async function ask(question) {
  const turn = new Turn(question, new Run(requestFor(question)), () => retry(turn));
  turns.push(turn);
  byId("turns").append(turn.root);
  running = new AbortController();
  byId("announcer").textContent = "";
  showControls();
  byId("scroller").scrollTop = byId("scroller").scrollHeight;

  await turn.stream(running.signal);
  running = null;
  showControls();
  if (turn.error instanceof KeyNeeded) askForKey();
  if (turn.root.isConnected) byId("announcer").textContent = turn.run.content;
}

function exampleButton({ title, prompt }) {
  const [opening] = prompt.split("\n");
  const button = element("button", { type: "button" }, element("b", {}, title), element("span", {}, opening));
  button.addEventListener("click", () => {
    if (!readyToAsk()) return;
    ask(prompt);
    if (matchMedia("(hover: hover)").matches) promptBox.focus(); // on a phone the keyboard would cover the reply
  });
  return button;
}

function showModel() {
  const brief = (name) => name.split("/").findLast((part) => part !== "") ?? name;
  document.title = `${brief(model.name)} · Brinco`;
  byId("models").replaceChildren(element("b", {}, brief(model.name)));
  if (model.draft) byId("models").append(` with the draft ${brief(model.draft)}`);

  const facts = {
    Model: model.name,
    Draft: model.draft ?? "None; lookup alone guesses",
    Context: counted(model.context, "token"),
  };
  if (!model.chat) facts.Mode = "Completion, since the model has no chat template. Each prompt stands alone.";
  byId("facts").replaceChildren(
    ...Object.entries(facts).flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]),
  );

  byId("draft-hint").hidden = !model.draft;
  byId("system-field").hidden = !model.chat;
  byId("max-tokens").placeholder = model.chat ? "Default" : COMPLETION_TOKENS;
  promptBox.placeholder = model.chat ? "Write a message" : "Write a text to continue";
  byId("examples").replaceChildren(...(model.chat ? CHAT_EXAMPLES : COMPLETION_EXAMPLES).map(exampleButton));
}

function askForKey() {
  byId("key-form").hidden = false;
  byId("key-note").textContent = hasKey() ? "That key was refused." : "It is kept in this tab until you close it.";
  byId("key").ariaInvalid = String(hasKey());
  byId("key").focus();
  byId("key").select();
}

async function connect() {
  byId("offline").hidden = true;
  try {
    model = await fetchModel();
    byId("key-form").hidden = true;
    showModel();
    promptBox.focus();
  } catch (error) {
    if (error instanceof KeyNeeded) {
      askForKey();
    } else {
      byId("offline").hidden = false;
      byId("offline").firstElementChild.textContent = error.message;
    }
  }
  showControls();
}

function fitPromptBox() {
  promptBox.style.height = "auto";
  promptBox.style.height = `${promptBox.scrollHeight}px`;
}

function onSubmit(id, handle) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    handle();
  });
}

onSubmit("composer", () => {
  if (promptBox.value.trim() === "" || !readyToAsk()) return;
  ask(promptBox.value);
  promptBox.value = "";
  promptBox.focus();
  fitPromptBox();
});
onSubmit("key-form", () => {
  setKey(byId("key").value.trim());
  connect();
});
promptBox.addEventListener("input", fitPromptBox);
promptBox.addEventListener("keydown", (event) => {
  // Safari ends an input method's composition before the key event, which then has the code 229.
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
  event.preventDefault();
  byId("composer").requestSubmit();
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "Escape") return;
  if (document.body.classList.contains("settings-open")) showSettings(false);
  else running?.abort();
});
byId("stop").addEventListener("click", () => running?.abort());
byId("new-chat").addEventListener("click", () => {
  running?.abort();
  turns = [];
  salt = randomSalt();
  byId("turns").replaceChildren();
  showSettings(false);
  showControls();
  promptBox.focus();
});
byId("show-settings").addEventListener("click", () => showSettings(byId("show-settings").ariaExpanded !== "true"));
byId("offline").lastElementChild.addEventListener("click", connect);

connect();
