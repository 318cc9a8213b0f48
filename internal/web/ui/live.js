// Keeps a Picture current: takes the pages, then follows the events after them.
import { Picture } from "./picture.js";

const retryDelay = 2000;
const healthInterval = 5000;
// The agent writes to the stream at least every 15 seconds.
const silenceLimit = 45000;
// No event says that an old intent was dropped, so the pages are taken again after this many.
const eventsPerPicture = 200000;

const sleep = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));

class Refusal extends Error {
  constructor(status, error) {
    super([error?.message ?? `The agent answered ${status}`, error?.hint].filter(Boolean).join("; "));
    this.status = status;
  }
}

export class Live {
  // state is loading, live, offline or locked; problem says why for the last two.
  state = "loading";
  problem = null;
  picture = null;
  health = null;
  complete = true;
  token = sessionStorage.getItem("token") ?? "";

  #changed;
  #sequence = 0;
  #stale = true;
  #events = 0;
  #stream = null;
  #wake = () => {};

  constructor(changed) {
    this.#changed = changed;
    // Browsers allow six connections to a host, so a hidden tab gives up its stream and resumes later.
    document.addEventListener("visibilitychange", () => (document.hidden ? this.#stream?.abort() : this.#wake()));
    setInterval(() => this.#checkHealth(), healthInterval);
    this.#run();
  }

  unlock(token) {
    this.token = token;
    sessionStorage.setItem("token", token);
    this.#set("loading");
    this.#wake();
  }

  #set(state, problem = null) {
    Object.assign(this, { state, problem });
    this.#changed();
  }

  async #run() {
    for (;;) {
      while (this.state === "locked" || document.hidden) await new Promise((wake) => (this.#wake = wake));
      try {
        if (this.#stale) await this.#load();
        await this.#follow();
      } catch (error) {
        if (error.name === "AbortError") continue;
        if (error.status === 401 || error.status === 403) {
          sessionStorage.removeItem("token");
          Object.assign(this, { picture: null, health: null });
          this.#stale = true;
          this.#set("locked", error);
          continue;
        }
        if (error.status === 410) this.#stale = true;
        else this.#set("offline", error);
        await sleep(retryDelay);
      }
    }
  }

  async #fetch(path, signal = AbortSignal.timeout(60000)) {
    const headers = this.token ? { Authorization: `Bearer ${this.token}` } : {};
    const response = await fetch(path, { headers, signal });
    if (response.ok) return response;
    throw new Refusal(response.status, (await response.json().catch(() => null))?.error);
  }

  async #json(path) {
    return (await this.#fetch(path)).json();
  }

  async #load() {
    this.health = await this.#json("v1/health");
    const pages = [];
    const list = async (name) => {
      const items = [];
      let next = "";
      do {
        const page = await this.#json(`v1/${name}?${new URLSearchParams({ limit: 1000, next })}`);
        pages.push(page);
        items.push(...page.items);
        next = page.next;
      } while (next);
      return items;
    };
    const [machines, intents, allocations] = await Promise.all(["machines", "intents", "allocations"].map(list));
    this.picture = new Picture({ machines, intents, allocations });
    this.complete = pages.every((page) => page.complete);
    this.#sequence = Math.min(...pages.map((page) => page.sequence));
    this.#stale = false;
    this.#events = 0;
    this.#changed();
  }

  // follow uses fetch, because EventSource cannot send a token.
  async #follow() {
    const stream = (this.#stream = new AbortController());
    let watchdog;
    const heard = () => {
      clearTimeout(watchdog);
      watchdog = setTimeout(() => stream.abort(new Error("The agent has gone silent")), silenceLimit);
    };
    try {
      heard();
      const response = await this.#fetch(`v1/events?after=${this.#sequence}`, stream.signal);
      this.#set("live");
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      for (let unread = ""; !this.#stale; ) {
        const { value, done } = await reader.read();
        if (done) throw new Error("The agent closed the event stream");
        heard();
        const frames = (unread + value).split("\n\n");
        unread = frames.pop();
        frames.forEach((frame) => this.#take(frame));
        this.#changed();
      }
    } finally {
      clearTimeout(watchdog);
      stream.abort();
    }
  }

  #take(frame) {
    const [, id, data] = frame.match(/^id: (\d+)\ndata: (.*)$/s) ?? [];
    if (!data) return;
    this.#sequence = Number(id);
    const event = JSON.parse(data);
    this.picture.apply(event);
    // A new leader learns the fleet for itself, and may find changes that no event told of.
    if (event.type === "maas.agent.leader" || ++this.#events > eventsPerPicture) this.#stale = true;
    if (event.type.startsWith("maas.agent.")) this.#checkHealth();
  }

  async #checkHealth() {
    if (this.state !== "live" || document.hidden) return;
    this.health = await this.#json("v1/health").catch(() => this.health);
    if (!this.complete && this.picture && (this.health.complete || this.health.machines !== this.picture.machines.size)) {
      this.#stale = true;
      this.#stream.abort();
    }
    this.#changed();
  }
}
