// What pages have in their global scope.
declare const Idiomorph: {
  defaults: { callbacks: { beforeNodeMorphed: (node: Node) => boolean; beforeAttributeUpdated: (name: string, element: Element) => boolean } };
};
declare const axe: typeof import("axe-core");
