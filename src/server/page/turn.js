// One question with its reply, as the page shows them.

import { byId, followEnd, makeCopyButton } from "./dom.js";
import { showMeter } from "./meter.js";
import { Prose } from "./prose.js";
import { describeSpeedUp, openRace } from "./race.js";

export class Turn {
  root = byId("turn").content.firstElementChild.cloneNode(true);
  error = null;
  #running = true;
  #frame = 0;
  #reasoning;
  #answer;

  constructor(question, run, onRetry) {
    this.question = question;
    this.run = run;
    this.#reasoning = new Prose(this.#part("reasoning").lastElementChild, run.isChat);
    this.#answer = new Prose(this.#part("answer"), run.isChat);
    this.#part("question").textContent = question;
    this.#part("retry").addEventListener("click", onRetry);
    makeCopyButton(this.#part("copy"), () => run.content);

    const race = this.#part("race");
    race.textContent = run.request.speculation ? "Race against plain" : "Race against speculation";
    race.addEventListener("click", async () => {
      const runs = await openRace(run);
      if (runs) race.textContent = `Replay: ${describeSpeedUp(runs)}`;
    });
  }

  // Streams the reply into the page. Never rejects: a failure is shown, and kept in `error`.
  async stream(signal) {
    this.root.ariaBusy = "true";
    try {
      await this.run.fetch(signal, () => (this.#frame ||= requestAnimationFrame(() => this.#draw())));
    } catch (error) {
      this.error = error;
    }
    this.#running = false;
    this.#draw();
    this.root.ariaBusy = "false";
  }

  // A race must not overlap another reply, which would skew its timings.
  allowRace(allowed) {
    this.#part("race").disabled = !allowed || this.error !== null || this.run.tokens.length < 2;
  }

  #part(name) {
    return this.root.querySelector(`.${name}`);
  }

  #draw() {
    cancelAnimationFrame(this.#frame);
    this.#frame = 0;
    const { raw, reasoning, content, tokens, finishReason } = this.run;
    followEnd(byId("scroller"), () => {
      // The server strips the reasoning tags, so find each part in the raw text to get its tokens.
      this.#part("reasoning").hidden = reasoning === "";
      this.#reasoning.show(reasoning, tokens, raw.indexOf(reasoning));
      this.#answer.show(content, tokens, raw.lastIndexOf(content));

      const waiting = this.#part("waiting");
      waiting.hidden = (reasoning + content).trim() !== "" || this.error !== null;
      if (!this.#running) waiting.textContent = finishReason ? "The reply is empty." : "Stopped before any text came.";
      this.#part("error").hidden = this.error === null;
      this.#part("error").firstElementChild.textContent = this.error?.message ?? "";
      showMeter(this.#part("meter"), this.run, this.#running);
    });
  }
}
