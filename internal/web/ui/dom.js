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

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");

function setAttribute(element, name, value) {
  // The content policy allows styles through the object model only.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

// show makes parent's children like the given ones. It changes only what differs,
// so that focus, selected text and open menus survive a live update.
export function show(parent, ...children) {
  const wanted = present(children).map((child) => (child instanceof Node ? child : document.createTextNode(child)));
  const existing = [...parent.childNodes];
  wanted.forEach((next, i) => {
    const old = existing[i];
    if (!old) parent.append(next);
    else if (old.nodeName !== next.nodeName) old.replaceWith(next);
    else if (!old.isEqualNode(next)) update(old, next);
  });
  for (const extra of existing.slice(wanted.length)) extra.remove();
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
