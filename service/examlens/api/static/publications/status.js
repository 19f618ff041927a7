import { formatDate, joinParts } from "../shared/format.js";

export function formatStatus({ status, version, publish_at, withdrawn_at, withdrawal_reason }) {
  if (status === "withdrawn") {
    return joinParts([`Withdrawn on ${formatDate(withdrawn_at)}`, withdrawal_reason], ": ");
  }
  const prefix = status === "published" ? "Published on" : "Held back until";
  return `${prefix} ${formatDate(publish_at)}. This is version ${version}.`;
}
