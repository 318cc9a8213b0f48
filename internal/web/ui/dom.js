// Elements are built from values and never from markup, so text stays text.

// h("a.tag", {href}, children…) makes an element. Attributes and children that are null or false are left out.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.className = classes.join(" ");
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (value != null && value !== false) setAttribute(element, name, value);
    }
  }
  element.append(...present(children));
  return element;
}

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");

function setAttribute(element, name, value) {
  // The content policy allows styles through the object model only.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

// An element is used again only for the same thing, so that a link or button never becomes another under the focus.
const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? node.getAttribute?.("href") ?? node.classList?.[0] ?? ""}`;

// show makes parent's children like the given ones. It changes only what differs,
// so that focus, selected text and open menus survive a live update.
export function show(parent, ...children) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const nodes = present(children).map((child) => {
    const next = child instanceof Node ? child : document.createTextNode(child);
    const old = spare.get(identity(next))?.shift();
    if (old && !old.isEqualNode(next)) update(old, next);
    return old ?? next;
  });
  for (const unused of [...spare.values()].flat()) unused.remove();
  // An element that is moved loses the focus, so the others move round the one that has it.
  let place = parent.firstChild;
  for (const node of nodes) {
    if (node === place || node.contains(document.activeElement)) place = node.nextSibling;
    else parent.insertBefore(node, place);
  }
}

function update(old, next) {
  if (old.nodeType === Node.TEXT_NODE) {
    old.data = next.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!next.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) !== value) setAttribute(old, name, value);
  }
  const choice = next.value;
  show(old, [...next.childNodes]);
  if (old.nodeName === "SELECT") old.value = choice;
}
