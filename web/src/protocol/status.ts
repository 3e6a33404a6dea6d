/** The statuses of error frames that a caller tells apart. */
export const Status = {
  invalid: 400,
  denied: 403,
  notFound: 404,
  conflict: 409,
  gone: 410,
  full: 429,
  protocol: 502,
  unavailable: 503,
  unknownOutcome: 504,
} as const;
