// Builds DOM elements. A string always becomes a text node, never markup.

/** Creates the element `selector` ("tag.class1.class2"). Falsy children other than 0 are omitted. */
function createElement(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(properties)) {
    if (name.includes("-") || name === "role") element.setAttribute(name, value);
    else element[name] = value;
  }
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

function createFaceImage(faceId, alt = "") {
  return createElement("img", { src: `/face/${faceId}`, alt, draggable: false });
}

function createCaption(text) {
  return createElement("p.soft", {}, text);
}

/** `shortcut` is only displayed. `classes` is a dot-separated list. */
function createButton(label, onclick, { shortcut = "", classes = "", disabled = false } = {}) {
  const hint = shortcut && createElement("kbd", { "aria-hidden": true }, shortcut);
  const text = createElement("span", {}, label);
  return createElement(`button.${classes}`, { type: "button", onclick, disabled }, text, hint);
}
