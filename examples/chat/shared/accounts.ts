/** Demo accounts have no password: anyone may act as any of them. A real app checks a session here. */
export const DEMO_ACCOUNTS = ['fox', 'owl', 'otter', 'bear'];

export const tokenFor = (userID: string): string => `demo:${userID}`;

export const userFor = (authorization: string | undefined): string | undefined =>
  DEMO_ACCOUNTS.find(userID => authorization === `Bearer ${tokenFor(userID)}`);
