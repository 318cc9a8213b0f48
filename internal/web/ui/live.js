// Keeps a Picture current: takes the pages, then follows the events after them.
import { now, setClock } from "./format.js";
import { Picture } from "./picture.js";

const retryDelay = 2000;
const healthInterval = 3000;
// The agent writes to the stream at least every 15 seconds.
const silenceLimit = 45000;
// No event says that an old intent was dropped, so the pages are taken again after this many.
const eventsPerPicture = 200000;

const sleep = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));

const itemsOf = (pages) => pages.flatMap((page) => page.items);
const nobody = { may_act: false, kinds: [] };

class Refusal extends Error {
  constructor(status, body) {
    super([body?.error?.message ?? `The agent answered ${status}`, body?.error?.hint].filter(Boolean).join("; "));
    Object.assign(this, { status, body });
  }
}

class Live {
  // state is loading, live, offline or locked; problem says why for the last two.
  state = "loading";
  problem = null;
  picture = null;
  health = null;
  // me is whom the token stands for.
  me = nobody;
  complete = true;
  // heardAt is when the agent last answered.
  heardAt = now();
  // The token goes only into a header that this page sets, so no other site can have the browser send it.
  token = sessionStorage.getItem("token") ?? "";

  #changed = () => {};
  #sequence = 0;
  #stale = true;
  #events = 0;
  #stream = null;
  #session = new AbortController();
  #lookups = new Map();
  #checking = false;
  #wake = () => {};

  start(changed) {
    this.#changed = changed;
    // Browsers allow six connections to a host, so a hidden tab gives up its stream and resumes later.
    document.addEventListener("visibilitychange", () => (document.hidden ? this.#stream?.abort() : this.#wake()));
    setInterval(() => this.#checkHealth(), healthInterval);
    this.#run();
  }

  // signIn starts afresh with a token, or with none.
  signIn(token) {
    this.#forget();
    if ((this.token = token)) sessionStorage.setItem("token", token);
    this.#set("loading");
    this.#wake();
  }

  #forget() {
    this.#session.abort();
    this.#session = new AbortController();
    this.#lookups.clear();
    this.#stale = true;
    sessionStorage.removeItem("token");
    Object.assign(this, { picture: null, health: null, me: nobody });
  }

  async post(path, request) {
    return (await this.#fetch(path, { method: "POST", body: JSON.stringify(request) })).json();
  }

  // lookUp gives the last {value} or {error} of what no event tells, and asks again if that is older than maxAge.
  lookUp(path, maxAge, { list } = {}) {
    const entry = this.#lookups.get(path) ?? { due: 0 };
    if (entry.due <= performance.now()) {
      this.#lookups.forEach(({ due }, other) => due < performance.now() - maxAge && this.#lookups.delete(other));
      this.#lookups.set(path, Object.assign(entry, { due: Infinity }));
      (list ? this.#pages(path).then(itemsOf) : this.#json(path))
        .then((value) => ({ value, error: null }), (error) => ({ error }))
        .then((answer) => {
          Object.assign(entry, answer, { due: performance.now() + (answer.error ? healthInterval : maxAge) });
          this.#changed();
        });
    }
    return entry;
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
          this.#forget();
          this.#set("locked", error);
          continue;
        }
        if (error.status === 410) this.#stale = true;
        else this.#set("offline", error);
        await sleep(retryDelay);
      }
    }
  }

  async #fetch(path, { signal = AbortSignal.timeout(60000), ...options } = {}) {
    const headers = this.token ? { Authorization: `Bearer ${this.token}` } : {};
    const response = await fetch(path, { ...options, headers, signal: AbortSignal.any([signal, this.#session.signal]) });
    if (response.ok) return response;
    throw new Refusal(response.status, await response.json().catch(() => null));
  }

  async #json(path) {
    return (await this.#fetch(path)).json();
  }

  async #pages(path) {
    const pages = [];
    do {
      pages.push(await this.#json(`${path}${path.includes("?") ? "&" : "?"}${new URLSearchParams({ limit: 1000, next: pages.at(-1)?.next ?? "" })}`));
    } while (pages.at(-1).next);
    return pages;
  }

  async #readHealth() {
    this.health = await this.#json("v1/health");
    if (this.health.time) setClock(this.health.time);
    this.heardAt = now();
  }

  async #load() {
    await this.#readHealth();
    const [me, ...lists] = await Promise.all([this.#json("v1/whoami"), ...["machines", "intents", "allocations"].map((name) => this.#pages(`v1/${name}`))]);
    const [machines, intents, allocations] = lists.map(itemsOf);
    const pages = lists.flat();
    Object.assign(this, { me, picture: new Picture({ machines, intents, allocations }) });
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
      const response = await this.#fetch(`v1/events?after=${this.#sequence}`, { signal: stream.signal });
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
    if (this.state !== "live" || document.hidden || this.#checking) return;
    this.#checking = true;
    await this.#readHealth().catch(() => {}); // The stream tells when the agent is gone.
    this.#checking = false;
    if (!this.complete && this.picture && (this.health.complete || this.health.machines !== this.picture.machines.size)) {
      this.#stale = true;
      this.#stream.abort();
    }
    this.#changed();
  }
}

export const live = new Live();
