// Lists the functions of the coverage, a few hundred at a time. `element` comes from index.js.
{
  const { libraries, functions, lists, total } = JSON.parse(document.getElementById("coverage-data").textContent);
  const AT_A_TIME = 200;
  const view = document.getElementById("functions");
  const [form, body, more, output] = ["form", "tbody", "button", "output"].map((tag) => view.querySelector(tag));
  const all = functions.map(([name, library, features, featuresRan, ranOn]) => ({
    name, library, folded: name.toLowerCase(), features: lists[features], featuresRan: lists[featuresRan], ranOn: lists[ranOn],
  }));
  let chosen = [];

  const row = ({ name, library, features, featuresRan, ranOn }) => {
    const unused = ranOn.length ? features.filter((feature) => !featuresRan.includes(feature)) : [];
    const where = ranOn.length ? ranOn.join(" · ") : element("b", {}, "never ran");
    return element("tr", {},
      element("td", {}, element("code", {}, name), element("div", { className: "muted" }, libraries[library])),
      element("td", {}, features.join(" ")),
      element("td", {}, where, unused.length ? element("div", {}, element("b", {}, `but not its ${unused.join(" ")}`)) : ""));
  };

  const showMore = () => {
    body.append(...chosen.slice(body.rows.length, body.rows.length + AT_A_TIME).map(row));
    more.hidden = body.rows.length === chosen.length;
  };

  const choose = () => {
    const { words, library, feature, state } = Object.fromEntries(new FormData(form));
    const wanted = words.toLowerCase().split(/\s+/).filter(Boolean);
    const hasRun = (each) => (feature ? each.featuresRan.includes(feature) : each.ranOn.length > 0);
    chosen = all.filter((each) =>
      (!library || each.library === Number(library)) &&
      (!feature || each.features.includes(feature)) &&
      (!state || hasRun(each) === (state === "yes")) &&
      wanted.every((word) => each.folded.includes(word)));
    const [found, listed, beyond] = [chosen.length, all.length, total - all.length].map((number) => number.toLocaleString("en"));
    output.value = `${found} of ${listed} functions${total > all.length ? `; coverage.json has ${beyond} more` : ""}`;
    body.replaceChildren();
    showMore();
  };

  const features = new Set([...new Set(all.map((each) => each.features))].flat());
  form.elements.library.append(...libraries.map((name, place) => new Option(name, place)));
  form.elements.feature.append(...[...features].sort().map((name) => new Option(name, name)));
  form.addEventListener("input", choose);
  form.addEventListener("submit", (event) => event.preventDefault());
  more.addEventListener("click", showMore);
  view.hidden = !all.length;
  choose();
}
