// The dialog that selects the person to reassign faces to.

const MAX_NAME_LENGTH = 200;

/** Returns the people who match `text`, followed by a new person unless one has exactly that name. */
async function fetchSuggestions(text) {
  const { people } = await postJson("people", { text }).catch(() => ({ people: [] }));
  const hasExactMatch = people.some((person) => person.name.toLowerCase() === text.toLowerCase());
  return !text || hasExactMatch ? people : [...people, { name: text }];
}

/**
 * Resolves to {id, name} for a person on the roster, to {name} for a new one, or to null if canceled.
 * `previousPerson` is the only suggestion until the user types.
 */
function selectPerson(parent, title, previousPerson) {
  const { promise, resolve } = Promise.withResolvers();
  let suggestions = previousPerson ? [previousPerson] : [];
  let selectedIndex = 0;
  let pendingSearch = Promise.resolve();

  const list = createElement("div.options", { role: "listbox" });
  const input = createElement("input", {
    placeholder: "Type a name",
    "aria-label": "Name",
    maxLength: MAX_NAME_LENGTH,
    autofocus: true,
    oninput: onInput,
    onkeydown: onKeyDown,
  });
  const dialog = createElement(
    "dialog.person-dialog",
    { onclose: () => closeDialog(null), onkeydown: (event) => event.stopPropagation() },
    createElement("h3", {}, title),
    input,
    list,
    createCaption("Enter moves, Esc cancels."),
  );

  function closeDialog(person) {
    dialog.remove();
    resolve(person);
  }

  function formatSuggestion(person) {
    if (!person.id && person !== previousPerson) return `New person: ${person.name}`;
    return person.wikidata ? `${person.name} (${person.wikidata})` : person.name;
  }

  function renderSuggestions() {
    const buttons = suggestions.map((person, index) =>
      createElement(
        index === selectedIndex ? "button.selected" : "button",
        { role: "option", onclick: () => closeDialog(person) },
        createElement("span", {}, formatSuggestion(person)),
      ),
    );
    list.replaceChildren(...buttons);
  }

  // Searches run one at a time, and one whose text is already outdated is skipped.
  function onInput() {
    const text = input.value.trim();
    pendingSearch = pendingSearch.then(async () => {
      if (text !== input.value.trim()) return;
      suggestions = await fetchSuggestions(text);
      selectedIndex = 0;
      renderSuggestions();
    });
  }

  async function onKeyDown(event) {
    const offset = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (offset || event.key === "Enter") event.preventDefault();
    if (offset && suggestions.length) {
      selectedIndex = (selectedIndex + offset + suggestions.length) % suggestions.length;
      renderSuggestions();
    } else if (event.key === "Enter") {
      await pendingSearch;
      if (suggestions[selectedIndex]) closeDialog(suggestions[selectedIndex]);
    }
  }

  parent.append(dialog);
  renderSuggestions();
  dialog.showModal();
  return promise;
}
