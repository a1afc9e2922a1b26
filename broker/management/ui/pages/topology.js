import { api, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { live, refreshAll } from "../lib/live.js";
import { button, card, empty, ofOneVhost } from "../parts/blocks.js";
import { diagram } from "../parts/diagram.js";
import { explainer } from "../parts/explainer.js";
import { buildGraph, narrow } from "../parts/graph.js";
import { filterBox } from "../parts/list.js";

const MOST_NODES = 80;

async function loadTopology(vhost) {
  const columns = "name,type,messages,arguments,effective_policy_definition";
  const [exchanges, queues, bindings] = await Promise.all([
    api.get(path`exchanges/${vhost}`, { columns }),
    api.get(path`queues/${vhost}`, { columns }),
    api.get(path`bindings/${vhost}`),
  ]);
  return { exchanges, queues, bindings };
}

function draw(vhost, topology, { explanation, filter }) {
  const graph = narrow(buildGraph(topology, explanation), filter, MOST_NODES);
  if (!graph.nodes.length) {
    const advice = filter ? "No name contains that text." : "Declare a queue or an exchange first.";
    return empty("Nothing to draw", advice);
  }
  const rest = `${count(graph.omitted)} more are not drawn. Filter by name to see them.`;
  return [diagram(vhost, graph), graph.omitted > 0 && h("footer.pager", rest)];
}

function explorer(vhost) {
  const state = { explanation: null, filter: "" };
  const picture = live(
    () => loadTopology(vhost),
    (topology) => draw(vhost, topology, state),
    { costly: true },
  );
  function change(changes) {
    Object.assign(state, changes);
    picture.redraw();
  }
  /** The diagram may not have all that a new route passes yet. */
  function light(explanation) {
    if (JSON.stringify(explanation) === JSON.stringify(state.explanation)) return;
    change({ explanation });
    picture.refresh();
  }
  const search = filterBox("by name", "", (filter) => change({ filter }));
  return [
    explainer(vhost, light),
    card("Diagram", picture, h("div.inline", search, button("Refresh", refreshAll))),
  ];
}

export default {
  route: "topology",
  title: "Topology",
  nav: {
    group: "Messaging",
    key: "t",
    icon: "M2 8h5v4H2zM13 3h5v4h-5zM13 13h5v4h-5zM7 10h3M13 5h-3v10h3",
  },
  render: ofOneVhost("Topology", explorer),
};
