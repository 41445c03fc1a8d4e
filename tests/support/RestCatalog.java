import java.net.InetSocketAddress;
import java.util.Map;
import org.apache.iceberg.jdbc.JdbcCatalog;
import org.apache.iceberg.rest.RESTCatalogAdapter;
import org.apache.iceberg.rest.RESTCatalogServlet;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.http.UriCompliance;
import org.eclipse.jetty.server.HttpConnectionFactory;
import org.eclipse.jetty.server.Server;

/** Iceberg's own REST servlet on loopback. Arguments: a port and a folder. */
public class RestCatalog {
  public static void main(String[] args) throws Exception {
    var catalog = new JdbcCatalog();
    catalog.initialize(
        "backend",
        Map.of(
            "uri", "jdbc:sqlite:" + args[1] + "/catalog.db",
            "clients", "1",
            "jdbc.schema-version", "V1",
            "warehouse", args[1] + "/warehouse",
            "io-impl", "org.apache.iceberg.TestTables$LocalFileIO"));
    var context = new ServletContextHandler();
    context.addServlet(new RESTCatalogServlet(new RESTCatalogAdapter(catalog)), "/*");
    // Paths hold encoded separators, which Jetty refuses by default.
    context.getServletHandler().setDecodeAmbiguousURIs(true);
    var server = new Server(new InetSocketAddress("127.0.0.1", Integer.parseInt(args[0])));
    var http = server.getConnectors()[0].getConnectionFactory(HttpConnectionFactory.class);
    http.getHttpConfiguration().setUriCompliance(UriCompliance.UNSAFE);
    server.setHandler(context);
    server.start();
    server.join();
  }
}
