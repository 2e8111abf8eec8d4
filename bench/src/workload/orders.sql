CREATE TABLE orders (id text, shop text NOT NULL, amount int NOT NULL, note text NOT NULL);
INSERT INTO orders SELECT bench.id(n), 's' || n % :shops, n, '' FROM generate_series(0, :orders - 1) n;
ALTER TABLE orders ADD PRIMARY KEY (id);

CREATE SEQUENCE bench.orders;

-- Commits orders of one shop, one at a time.
CREATE PROCEDURE bench.order_singly(transactions int) LANGUAGE plpgsql AS $$
BEGIN
  FOR i IN 1..transactions LOOP
    INSERT INTO public.orders VALUES ((SELECT bench.id(-nextval('bench.orders'))), 's0', 1, '');
    COMMIT;
  END LOOP;
END $$;
